//! The whole system, as a user runs it: real compilers, real servers, the real load generator.

mod build;
mod leveldb;
mod preemption;
mod run;
mod server;
