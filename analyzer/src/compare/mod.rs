//! Several dumps side by side, matched by the names on their paths.
//!
//! A `comparison` lays the paths over each other, after `moves` has taken out what only changed its holder. `growth` finds
//! the piles that have gained, `resident` adds what grew outside the objects, and `sites` says who made what is new.
//! `diff`, `timeline` and `budgets` are built on those.

pub mod budgets;
pub mod comparison;
pub mod diff;
pub mod growth;
mod moves;
mod resident;
mod sites;
pub mod timeline;
