//! The Nexmark auction's tables and queries, in SQL that Flink runs too. The events are those of the
//! `nexmark` crate.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::Event;

/// Each table's name and columns. A bid has an `id` too, so that it can have a primary key.
pub const TABLES: [(&str, &str); 3] = [
    (
        "person",
        "id BIGINT, ts TIMESTAMP(3), name STRING, email STRING, card STRING, city STRING, state STRING, extra STRING",
    ),
    (
        "auction",
        "id BIGINT, ts TIMESTAMP(3), expires TIMESTAMP(3), initial_bid BIGINT, reserve BIGINT, seller BIGINT, category BIGINT, item STRING, description STRING, extra STRING",
    ),
    (
        "bid",
        "id BIGINT, ts TIMESTAMP(3), auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, extra STRING",
    ),
];
pub const WATERMARK: &str = "WATERMARK FOR ts AS ts - INTERVAL '4' SECOND";
/// The table that query 13 looks up.
pub const SIDE: &str = "(k BIGINT, v STRING, PRIMARY KEY (k) NOT ENFORCED)";

const BANDS: [&str; 3] =
    ["price < 10000", "price >= 10000 AND price < 1000000", "price >= 1000000"];
const WON: &str =
    "FROM auction a JOIN bid b ON a.id = b.auction WHERE b.ts BETWEEN a.ts AND a.expires";

/// `count(…)` of each of `what`, in all and in each band of prices.
fn counts(what: &[&str]) -> String {
    let filters =
        || [String::new()].into_iter().chain(BANDS.map(|band| format!(" FILTER (WHERE {band})")));
    let each =
        what.iter().flat_map(|what| filters().map(move |filter| format!("count({what}){filter}")));
    each.enumerate().map(|(at, count)| format!("{count} AS n{at}")).collect::<Vec<_>>().join(", ")
}

/// A query, and the key of its result unless it only appends. Number 6 is not valid as it is
/// published, and here averages all of a seller's closing prices. Numbers 21 and 22 use functions
/// that Flink has under other names.
pub fn query(number: usize, is_flink: bool) -> (String, &'static str) {
    let windows = |table: &str, time: &str| {
        format!("TABLE(TUMBLE(TABLE {table}, DESCRIPTOR({time}), INTERVAL '10' SECOND))")
    };
    let first = |rows: &str, keys: &str, order: &str, most: usize| {
        format!(
            "(SELECT *, row_number() OVER (PARTITION BY {keys} ORDER BY {order}) AS place FROM {rows}) r WHERE place <= {most}"
        )
    };
    let part = |text: &str, separator: &str, index: usize| match is_flink {
        true => format!("SPLIT_INDEX({text}, '{separator}', {index})"),
        false => format!("split_part({text}, '{separator}', {})", index + 1),
    };
    let (day, all) = ("CAST(ts AS DATE)", "auction, bidder, price, ts, extra");
    let hopping = "SELECT auction, count(*) AS n, window_start, window_end FROM TABLE(HOP(TABLE bid, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '10' SECOND)) GROUP BY auction, window_start, window_end";
    let distinct = counts(&["*", "DISTINCT bidder", "DISTINCT auction"]);
    // By default Flink's lookups wait so long for each other that it seems to be idle.
    let cache = match is_flink {
        true => {
            "/*+ OPTIONS('lookup.cache' = 'PARTIAL', 'lookup.partial-cache.max-rows' = '20000', 'client.lookup.batch-timeout' = '1ms') */"
        }
        false => "",
    };
    match number {
        0 => (format!("SELECT {all} FROM bid"), ""),
        1 => ("SELECT auction, bidder, CAST(0.908 AS DECIMAL(4, 3)) * price AS price, ts, extra FROM bid".to_owned(), ""),
        2 => ("SELECT auction, price FROM bid WHERE auction % 123 = 0".to_owned(), ""),
        3 => ("SELECT p.name, p.city, p.state, a.id FROM auction a JOIN person p ON a.seller = p.id WHERE a.category = 10 AND p.state IN ('OR', 'ID', 'CA')".to_owned(), ""),
        4 => (format!("SELECT category, avg(top) AS mean FROM (SELECT a.category, max(b.price) AS top {WON} GROUP BY a.id, a.category) w GROUP BY category"), "category"),
        5 => (format!("SELECT c.auction, c.n FROM ({hopping}) c JOIN (SELECT max(n) AS most, window_start, window_end FROM ({hopping}) h GROUP BY window_start, window_end) m ON c.window_start = m.window_start AND c.window_end = m.window_end AND c.n >= m.most"), ""),
        6 => (format!("SELECT seller, avg(top) AS mean FROM (SELECT a.seller, max(b.price) AS top {WON} GROUP BY a.id, a.seller) w GROUP BY seller"), "seller"),
        7 => (format!("SELECT b.auction, b.price, b.bidder, b.ts, b.extra FROM bid b JOIN (SELECT max(price) AS top, window_end AS ends FROM {} GROUP BY window_start, window_end) m ON b.price = m.top WHERE b.ts BETWEEN m.ends - INTERVAL '10' SECOND AND m.ends", windows("bid", "ts")), ""),
        8 => (format!("SELECT p.id, p.name, p.window_start AS starts FROM (SELECT id, name, window_start, window_end FROM {} GROUP BY id, name, window_start, window_end) p JOIN (SELECT seller, window_start, window_end FROM {} GROUP BY seller, window_start, window_end) a ON p.id = a.seller AND p.window_start = a.window_start AND p.window_end = a.window_end", windows("person", "ts"), windows("auction", "ts")), ""),
        9 => (format!("SELECT id, item, description, seller, category, bidder, price, bid_ts, extra FROM {}", first(&format!("(SELECT a.id, a.item, a.description, a.seller, a.category, b.id AS bid, b.bidder, b.price, b.ts AS bid_ts, b.extra {WON}) w"), "id", "price DESC, bid", 1)), "id"),
        10 => (format!("SELECT {all}, {day} AS dt, CAST(EXTRACT(MINUTE FROM ts) AS INT) AS m FROM bid"), ""),
        11 => ("SELECT bidder, count(*) AS n, SESSION_START(ts, INTERVAL '10' SECOND) AS starts, SESSION_END(ts, INTERVAL '10' SECOND) AS ends FROM bid GROUP BY bidder, SESSION(ts, INTERVAL '10' SECOND)".to_owned(), ""),
        12 => (format!("WITH timed AS (SELECT bidder, PROCTIME() AS pt FROM bid) SELECT bidder, count(*) AS n, window_start AS starts FROM {} GROUP BY bidder, window_start, window_end", windows("timed", "pt")), ""),
        13 => (format!("SELECT b.auction, b.bidder, b.price, b.ts, s.v FROM (SELECT *, auction % 10000 AS k, PROCTIME() AS pt FROM bid) b JOIN side {cache} FOR SYSTEM_TIME AS OF b.pt AS s ON b.k = s.k"), ""),
        14 => (format!("SELECT {all}, CASE WHEN EXTRACT(HOUR FROM ts) BETWEEN 8 AND 18 THEN 'day' ELSE 'night' END AS daytime, char_length(extra) - char_length(replace(extra, 'c', '')) AS cs FROM bid WHERE price > 1101321 AND price < 55066080"), ""),
        15 => (format!("SELECT {day} AS dt, {distinct} FROM bid GROUP BY {day}"), "dt"),
        16 => (format!("SELECT channel, {day} AS dt, max(ts) AS latest, {distinct} FROM bid GROUP BY channel, {day}"), "channel, dt"),
        17 => (format!("SELECT auction, {day} AS dt, {}, min(price) AS low, max(price) AS high, avg(price) AS mean, sum(price) AS total FROM bid GROUP BY auction, {day}", counts(&["*"])), "auction, dt"),
        18 => (format!("SELECT {all}, channel, url FROM {}", first("bid", "bidder, auction", "ts DESC, id DESC", 1)), "bidder, auction"),
        19 => (format!("SELECT {all}, channel, url, CAST(place AS BIGINT) AS place FROM {}", first("bid", "auction", "price DESC, id", 10)), "auction, place"),
        20 => ("SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.ts, b.extra, a.item, a.description, a.initial_bid, a.reserve, a.expires, a.seller, a.extra AS more FROM bid b JOIN auction a ON b.auction = a.id WHERE a.category = 10".to_owned(), ""),
        21 => (format!("SELECT auction, bidder, price, channel, CASE lower(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3' ELSE {} END AS channel_id FROM bid WHERE url LIKE '%channel_id=%' OR lower(channel) IN ('apple', 'google', 'facebook', 'baidu')", part("url", "channel_id=", 1)), ""),
        _ => (format!("SELECT auction, bidder, price, channel, {} AS dir1, {} AS dir2, {} AS dir3 FROM bid", part("url", "/", 3), part("url", "/", 4), part("url", "/", 5)), ""),
    }
}

/// Rows of one table: an id, times, numbers and texts, in this order.
#[derive(Default)]
struct Columns {
    numbers: Vec<Vec<i64>>,
    texts: Vec<Vec<String>>,
}

impl Columns {
    fn push<const N: usize, const T: usize>(&mut self, numbers: [usize; N], texts: [String; T]) {
        self.numbers.resize(N, Vec::new());
        self.texts.resize(T, Vec::new());
        self.numbers
            .iter_mut()
            .zip(numbers)
            .for_each(|(column, number)| column.push(number as i64));
        self.texts.iter_mut().zip(texts).for_each(|(column, text)| column.push(text));
    }

    fn finish(self, definition: &str) -> RecordBatch {
        let (mut numbers, mut texts) = (self.numbers.into_iter(), self.texts.into_iter());
        let columns = definition.split(", ").filter_map(|column| column.split_once(' ')).map(
            |(name, kind)| {
                let values: ArrayRef = match kind {
                    "STRING" => Arc::new(StringArray::from(texts.next().unwrap_or_default())),
                    "BIGINT" => Arc::new(Int64Array::from(numbers.next().unwrap_or_default())),
                    _ => Arc::new(TimestampMillisecondArray::from(
                        numbers.next().unwrap_or_default(),
                    )),
                };
                (name, values)
            },
        );
        RecordBatch::try_from_iter(columns).unwrap()
    }
}

/// The events with these numbers, as rows of each of [`TABLES`]. `rate` is their number in a second of their time.
pub fn events(numbers: Range<usize>, rate: usize) -> [RecordBatch; 3] {
    let config = NexmarkConfig {
        base_time: 1_767_225_600_000,
        first_rate: rate,
        next_rate: rate,
        ..NexmarkConfig::default()
    };
    let [mut people, mut auctions, mut bids] = <[Columns; 3]>::default();
    for (number, event) in
        numbers.clone().zip(EventGenerator::new(config).with_offset(numbers.start as u64))
    {
        match event {
            Event::Person(it) => people.push(
                [it.id, it.date_time as usize],
                [
                    it.name,
                    it.email_address,
                    it.credit_card,
                    it.city,
                    it.state.to_uppercase(),
                    it.extra,
                ],
            ),
            Event::Auction(it) => auctions.push(
                [
                    it.id,
                    it.date_time as usize,
                    it.expires as usize,
                    it.initial_bid,
                    it.reserve,
                    it.seller,
                    it.category,
                ],
                [it.item_name, it.description, it.extra],
            ),
            Event::Bid(it) => bids.push(
                [number, it.date_time as usize, it.auction, it.bidder, it.price],
                [it.channel, it.url, it.extra],
            ),
        }
    }
    [people.finish(TABLES[0].1), auctions.finish(TABLES[1].1), bids.finish(TABLES[2].1)]
}
