-- Format 1. A new store is made so, and then upgraded like any other.

CREATE TABLE channels (
    channel TEXT PRIMARY KEY,
    max_messages INTEGER NOT NULL,
    max_bytes INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE lanes (
    id INTEGER PRIMARY KEY,
    channel TEXT NOT NULL,
    name TEXT,
    filter TEXT,
    keep_latest INTEGER,
    next_number INTEGER NOT NULL DEFAULT 0,
    messages INTEGER NOT NULL DEFAULT 0,
    bytes INTEGER NOT NULL DEFAULT 0,
    leased INTEGER NOT NULL DEFAULT 0,
    lost INTEGER NOT NULL DEFAULT 0,
    pressed INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX lanes_of_channel ON lanes (channel);

-- There is no index, so that a send is a bare append.
-- A key is 15 bits of lane, 4 of rank and 44 of number. The checksum is CRC-32 of subject and body.
CREATE TABLE messages (
    key INTEGER PRIMARY KEY,
    subject TEXT NOT NULL,
    checksum INTEGER NOT NULL,
    body BLOB NOT NULL
);

-- Only for messages that have been delivered. `reader` is set while one is leased.
CREATE TABLE deliveries (
    key INTEGER PRIMARY KEY,
    count INTEGER NOT NULL,
    reader INTEGER
);

-- One for each open store.
CREATE TABLE owners (id INTEGER PRIMARY KEY AUTOINCREMENT);

CREATE TABLE readers (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    owner INTEGER NOT NULL,
    lane INTEGER NOT NULL,
    cursor INTEGER NOT NULL
);

CREATE TABLE states (
    pipeline TEXT NOT NULL,
    key TEXT NOT NULL,
    checksum INTEGER NOT NULL,
    state BLOB NOT NULL,
    PRIMARY KEY (pipeline, key)
);

-- The logs of shared variables. An id is never used again, so a deleted log stays deleted for those
-- who had it open. The checksum is of part and about.
CREATE TABLE logs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    variable TEXT NOT NULL,
    part TEXT NOT NULL,
    checksum INTEGER NOT NULL,
    about TEXT NOT NULL,
    UNIQUE (variable, part)
);

-- In the next three, a checksum begins with numbers of 8 bytes, little-endian. Here, the other four.
CREATE TABLE log_extents (
    log INTEGER PRIMARY KEY,
    gone INTEGER NOT NULL,
    snapshot INTEGER NOT NULL,
    head INTEGER NOT NULL,
    checksum INTEGER NOT NULL
);

-- The checksum is of log, position and entry.
CREATE TABLE log_entries (
    log INTEGER NOT NULL,
    position INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    entry BLOB NOT NULL,
    PRIMARY KEY (log, position)
);

-- The checksum is of log, the snapshot's position, its number of pieces, piece and bytes.
CREATE TABLE log_snapshots (
    log INTEGER NOT NULL,
    piece INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (log, piece)
);
