//! Decides how a user's file should change. `container` then writes the result.

pub mod lower;
pub mod prune;
