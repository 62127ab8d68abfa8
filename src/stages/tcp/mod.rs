//! Stages that send and receive frames over TCP.
