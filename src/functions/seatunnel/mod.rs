//! The SQL of SeaTunnel's `Sql` transform, and the functions behind its other transforms.
//!
//! Every function here is named `seatunnel_…`. [`Query::parse`] decides which calls mean them.

mod calls;
mod casts;
mod numbers;
mod patterns;
mod query;
mod spelling;
mod strings;
mod times;
mod vectors;

use std::sync::Arc;

use datafusion::logical_expr::ScalarUDF;

pub use self::query::{Explosion, Query};
pub use self::spelling::java_texts;
pub use self::times::format_times;

/// The functions, for a transform's session.
pub fn functions() -> Vec<Arc<ScalarUDF>> {
    let groups = [
        casts::functions(),
        numbers::functions(),
        patterns::functions(),
        strings::functions(),
        times::functions(),
        vectors::functions(),
    ];
    crate::udf::all(groups.into_iter().flatten()).into_iter().map(Arc::new).collect()
}
