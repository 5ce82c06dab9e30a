//! Everything that people and programs read from a matrix.
//!
//! [`view`] decides what is worth saying, and [`markdown`] and [`text`] say it.

pub mod json;
pub mod markdown;
pub mod text;
mod view;

pub use view::title;
