//! System tables and procedures. `slt/operations.slt` has what needs only SQL, and `security` the rights.

mod procedures;
mod requests;
mod tables;
