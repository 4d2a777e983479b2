//! Queries of one key, which are planned once and run for many keys.
//!
//! Planning such a query takes several times as long as its lookup. So the ordinary planner's
//! physical plan is kept, with parameters for the key. Each run asks the cluster for the table while
//! it looks the key up, and its rows count only if the table is the one that the plan was made for.
//! Whatever else happens, the statement is planned afresh.
//!
//! The lookup's own answer cannot replace that request: an old row does not show an added column,
//! and servers answer for a dropped table until the coordinator tells them. A user who accepts that
//! sets `client.lookup.definition.max-age`.

mod point;
mod shapes;
mod template;

pub(crate) use self::point::Point;
pub(crate) use self::shapes::{Shape, Shapes};
pub(crate) use self::template::Template;
