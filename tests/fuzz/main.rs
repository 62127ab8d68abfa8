//! Gives the parsers damaged input. None may panic or hang, and readers may lose no line.

mod harness;
mod mutate;
mod pipelines;
mod readers;
mod records;
mod scripts;
