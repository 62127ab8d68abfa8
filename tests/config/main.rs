//! Pipeline files: loading, editing and saving them, and the stock stage types.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

mod blocks;
mod blocks_random;
mod compiled;
#[path = "../support/connectors.rs"]
mod connectors;
mod documents;
mod duckdb;
mod edits;
mod event_time;
mod files;
mod files_dialects;
mod files_follow;
mod files_values;
mod files_write;
mod joins;
mod kernels;
mod kit;
mod known_fields;
mod limits;
mod loading;
mod messages;
mod nexmark;
mod optimize;
mod optimize_kit;
mod optimize_plans;
mod optimize_random;
mod own;
mod queues;
mod resources;
mod round_trips;
mod scripts;
mod sort;
mod stage_types;
mod stock;
mod stock_kit;
mod stock_summaries;
#[path = "../support/values.rs"]
mod values;
