//! Several dumps side by side, matched by the names on their paths.
//!
//! `moves` takes out what only changed its holder, `merged` lays the paths over each other, and `growth` picks the places
//! worth a sentence. `resident` adds what grew outside the objects, and `sites` says who made what is new. `diff`,
//! `timeline` and `budgets` are built on those.

pub mod budgets;
pub mod diff;
pub mod growth;
pub mod merged;
mod moves;
mod resident;
mod sites;
pub mod timeline;
