//! Queues and topics, and the stores that they and checkpoints live in.
