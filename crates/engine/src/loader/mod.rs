//! Feeds trainers.
