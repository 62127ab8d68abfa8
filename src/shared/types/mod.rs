//! The stock data types, each with the shorthands of its handles.

mod counter;
mod list;
mod map;
mod set;
mod value;

pub use counter::{Counter, CounterOp};
pub use list::{List, ListOp};
pub use map::{Map, MapOp};
pub use set::{Set, SetOp};
pub use value::Value;
