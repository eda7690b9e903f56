//! Says what a file holds, and puts it together again. It does no I/O of its own.

pub mod hip;
