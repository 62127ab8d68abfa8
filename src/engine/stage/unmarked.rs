//! Refuses a port that lacks its attribute, which would silently never be connected.
//!
//! The derive calls `Unmarked::<Type>::check()` for fields whose type is named like a port. For
//! our types that resolves to an inherent function which cannot be called; for a user's own type
//! of the same name it falls back to the trait.
#![allow(missing_docs)]

use std::marker::PhantomData;

use super::{Feed, Group, Input, Output, Pull, StageContext, Tasks, Timer};

pub struct Unmarked<T>(PhantomData<T>);

pub trait NotAPort {
    fn check<Any>() {}
}

impl<T> NotAPort for Unmarked<T> {}

macro_rules! needs_attribute {
    ($missing:ident, $label:literal, $(<$($param:ident)?> $port:ty),+) => {
        #[diagnostic::on_unimplemented(
            message = "this field has no attribute, so the stage would never use it",
            label = $label
        )]
        pub trait $missing {}

        $(impl<$($param)?> Unmarked<$port> {
            pub fn check<Never: $missing>() {}
        })+
    };
}

needs_attribute!(InputAttribute, "add `#[input(handler)]`", <T> Input<T>, <T> Group<Input<T>>);
needs_attribute!(PullAttribute, "add `#[input]`", <T> Pull<T>, <T> Group<Pull<T>>);
needs_attribute!(OutputAttribute, "add `#[output]`", <T> Output<T>, <T> Group<Output<T>>);
needs_attribute!(FeedAttribute, "add `#[feed(handler)]`", <T> Feed<T>);
needs_attribute!(TasksAttribute, "add `#[tasks(handler)]`", <T> Tasks<T>);
needs_attribute!(TimerAttribute, "add `#[timer(handler)]`", <> Timer);
needs_attribute!(ContextAttribute, "add `#[context]`", <> StageContext);
