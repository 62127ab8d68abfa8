-- From format 1 to format 2.

-- Null in a row with one message. In a pack, bit N says that the message whose key is the row's plus
-- N has not been removed, and the checksum is of this number's 8 bytes, little-endian.
ALTER TABLE messages ADD COLUMN present INTEGER;

-- Which owner has which checkpoint name. A row counts only while its owner's is there.
CREATE TABLE IF NOT EXISTS claims (pipeline TEXT PRIMARY KEY, owner INTEGER NOT NULL) WITHOUT ROWID;

-- Format 1 counted every failed run as a delivery, whatever the cause. Its messages keep two of the
-- default attempts.
UPDATE deliveries SET count = 3 WHERE count > 3;

PRAGMA user_version = 2;
