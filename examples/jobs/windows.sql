-- Looks up each visit's section, and counts the visits of each minute once the minute is over.
-- The same file runs on Flink, in a Fluss catalog.
USE shop;

CREATE TABLE IF NOT EXISTS pages (page STRING, section STRING, PRIMARY KEY (page) NOT ENFORCED);

CREATE TABLE IF NOT EXISTS visits (
  customer STRING,
  page STRING,
  visited_at TIMESTAMP(3),
  seen_at AS PROCTIME(),
  WATERMARK FOR visited_at AS visited_at - INTERVAL '5' SECOND
);

CREATE TABLE IF NOT EXISTS traffic (starts TIMESTAMP(3), section STRING, visits BIGINT, customers BIGINT);

CREATE TEMPORARY VIEW placed AS
SELECT v.customer, v.visited_at, p.section
FROM visits v LEFT JOIN pages FOR SYSTEM_TIME AS OF v.seen_at AS p ON v.page = p.page;

INSERT INTO traffic
SELECT window_start, section, count(*), count(DISTINCT customer)
FROM TABLE(TUMBLE(TABLE placed, DESCRIPTOR(visited_at), INTERVAL '1' MINUTE))
GROUP BY window_start, window_end, section;
