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
mod decimal;
mod encoding;
mod equality;
mod field;
mod fields;
pub(crate) mod json;
mod names;
pub(crate) mod nested;
mod number;
mod text;
pub(crate) mod time;
mod value;

pub use decimal::{Decimal, ParseDecimalError};
#[cfg(feature = "config")]
pub(crate) use encoding::RAW_JSON;
pub use field::Field;
pub use fields::Record;
#[cfg(feature = "config")]
pub(crate) use names::SharedNames;
pub use names::{Names, RepeatedName};
pub use number::Number;
pub use text::Text;
pub use time::Date;
pub use value::Value;
