//! Several dumps side by side. Addresses and ids change between dumps, so everything is matched by name.

pub mod budgets;
pub mod diff;
pub mod growth;
pub mod merged;
pub mod timeline;
