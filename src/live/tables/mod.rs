//! What Flink's SQL adds to a table: computed columns and a watermark, `FOR SYSTEM_TIME AS OF`, the
//! connector's options, generated rows, and targets that are only written to.

mod as_of;
mod clock;
mod declared;
mod generator;
mod options;
mod outlet;
mod rowtime;

pub(crate) use self::as_of::AsOf;
pub use self::as_of::{as_of, check_as_of};
pub use self::clock::proctime;
pub(crate) use self::clock::{is_now, is_proctime, with_moving_clock};
pub use self::declared::{Computed, Declared, Strategy};
pub use self::generator::Generator;
pub use self::options::ConnectorOptions;
pub use self::outlet::Outlet;
pub(crate) use self::rowtime::RowTime;
