//! Writing one file, or a folder of ordered parts.
