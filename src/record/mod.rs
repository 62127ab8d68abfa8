//! Records whose fields are known only at run time. Needs the feature `record`.
//!
//! ```
//! use teejoin::record::{Record, Value};
//!
//! let mut route = Record::from_iter([("origin", Value::from("ATL")), ("count", 7.into())]);
//! route.set("busy", false);
//! assert_eq!(route.get("count"), Some(&Value::Int(7)));
//! assert_eq!(route.to_string(), r#"{"origin":"ATL","count":7,"busy":false}"#);
//! ```

mod arrays;
mod encoding;
mod field;
mod fields;
mod names;
mod text;
mod value;

pub use field::Field;
pub use fields::Record;
pub use names::{Names, RepeatedName};
pub use text::Text;
pub use value::Value;
