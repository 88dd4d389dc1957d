//! The whole system, as a user runs it: real compilers, real servers, the real load generator.

mod analysis;
mod bound;
mod build;
mod c_library;
mod drop_in_c;
mod drop_in_rust;
mod functions;
mod leveldb;
mod like_threads;
mod manual;
mod namespace;
mod network;
mod preemption;
mod process;
mod random_programs;
mod redis;
mod released;
mod run;
mod running;
mod safety;
mod scheduling;
mod scripts;
mod server;
mod unchanged;
mod watchdog;
mod web;
