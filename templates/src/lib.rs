//! Everything that people and programs read from a matrix.
//!
//! [`view`] decides what is worth saying, and [`markdown`] and [`text`] say it.

mod amounts;
pub mod annotations;
pub mod cost;
pub mod explanation;
pub mod findings;
mod html;
mod issue;
pub mod json;
pub mod markdown;
pub mod plan;
pub mod reply;
pub mod schema;
pub mod starter;
pub mod text;
mod view;

pub use view::title;
