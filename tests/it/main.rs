//! Tests against real Fluss servers. They share one binary, because each binary costs a link.

mod ballista;
mod cache;
mod cli;
mod embedding;
mod faults;
mod files;
mod flight;
mod jobs;
mod log_tables;
mod manual;
mod partitions;
mod primary_keys;
mod pulsar;
mod pushdown;
mod s3;
mod security;
mod slt;
mod streams;
mod support;
mod tiering;
mod types;
mod writes;
