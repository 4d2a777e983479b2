//! The operators of a dataflow. Each turns changes of its inputs into changes of its result.

pub(crate) mod aggregate;
mod closing;
mod context;
pub(crate) mod join;
mod keyed;
mod limit;
mod over;
mod partitions;
mod rows;
mod session;
mod top;
mod window;

pub(crate) use self::closing::{Agenda, Closing};
pub(crate) use self::context::{Context, Node, Operator, Shared};
pub(crate) use self::keyed::{Latest, OldRows};
pub(crate) use self::limit::{Clock, Final, Limit};
pub(crate) use self::over::{Over, Reach};
pub(crate) use self::partitions::{Keys, Partitions};
pub(crate) use self::rows::{Expand, Unnest};
pub(crate) use self::session::Sessions;
pub(crate) use self::top::{Ties, Top};
pub(crate) use self::window::Window;
