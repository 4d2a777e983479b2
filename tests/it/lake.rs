//! Tables with a lake, on clusters where Fluss's own tiering job runs. A model says what they hold.

mod faults;
mod formats;
mod model;
mod stores;
mod streams;
mod union;

pub use self::model::{EXPIRING, Kind, Model, PREFER_LAKE, TIERED, await_tiering, lake_db};

/// Makes each of these functions of a [`LakeFormat`](datafusion_fluss::local::LakeFormat) two tests.
macro_rules! in_both_formats {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use datafusion_fluss::local::LakeFormat;

            #[tokio::test(flavor = "multi_thread")]
            async fn paimon() {
                Box::pin(super::$test(LakeFormat::Paimon)).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn iceberg() {
                Box::pin(super::$test(LakeFormat::Iceberg)).await;
            }
        }
    )*};
}
pub(crate) use in_both_formats;
