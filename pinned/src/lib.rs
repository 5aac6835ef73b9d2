//! Holds the features of the dependencies steady while several crates take on new ones.
