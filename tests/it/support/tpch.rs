//! The TPC-H queries with their validation parameters.

use tpchgen::q_and_a::queries;

/// The specification's validation parameters, by query.
const PARAMETERS: [&str; 22] = [
    "90",
    "15,BRASS,EUROPE",
    "BUILDING,1995-03-15",
    "1993-07-01",
    "ASIA,1994-01-01",
    "1994-01-01,0.06,24",
    "FRANCE,GERMANY",
    "BRAZIL,AMERICA,ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY,0.0001",
    "MAIL,SHIP,1994-01-01",
    "special,requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45,MEDIUM POLISHED,49,14,23,45,19,3,36,9",
    "Brand#23,MED BOX",
    "300",
    "Brand#12,Brand#23,Brand#34,1,10,20",
    "forest,1994-01-01,CANADA",
    "SAUDI ARABIA",
    "13,31,23,29,30,18,17",
];

/// A query as one statement.
pub fn text(query: i32) -> Result<String, &'static str> {
    let mut sql = queries::query(query).ok_or("there is no such query")?.to_owned();
    let parameters: Vec<_> = PARAMETERS[query as usize - 1].split(',').collect();
    // The last parameter goes first, so that `:1` does not match `:10`.
    for (index, value) in parameters.iter().enumerate().rev() {
        sql = sql.replace(&format!(":{}", index + 1), value);
    }
    let sql = sql.trim().trim_end_matches(';');
    Ok(match query {
        1 => sql.replace("day (3)", "day"),
        // DataFusion would compute both bounds as floats, and miss the rows on the upper one.
        6 => sql.replace("0.06 - 0.01", "0.05").replace("0.06 + 0.01", "0.07"),
        2 | 18 | 21 => format!("{sql} limit 100"),
        3 => format!("{sql} limit 10"),
        10 => format!("{sql} limit 20"),
        15 => {
            let sql = sql.replace("revenue:s", "revenue0").replace("create view", "with");
            let (view, rest) = sql.split_once(';').ok_or("Q15 has no view")?;
            let (select, _) = rest.split_once(';').ok_or("Q15 has no query")?;
            format!("{}) {select}", view.replacen(") as", ") as (", 1))
        }
        _ => sql.to_owned(),
    })
}
