//! The suite that every sink passes, under every executor.

mod cluster;
mod plans;
mod simulation;
mod support;
