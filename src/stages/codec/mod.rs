//! Stages that recode text and bytes.
