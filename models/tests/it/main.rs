//! The models as their users meet them.

mod built_in;
