//! What is known of a statement that may be a query of one key.

use std::sync::Arc;

use fluss_provider::PointPlan;
use parking_lot::Mutex;

use super::template::Template;
use crate::engine::Engine;
use crate::output::Output;

#[derive(Default)]
pub(crate) struct Point(Mutex<Known>);

#[derive(Clone, Default)]
enum Known {
    #[default]
    Nothing,
    /// It has looked keys up. The next run makes a template, so a statement that runs once pays nothing.
    Lookup,
    Planned(Arc<Template>),
    Unsuitable,
}

impl Point {
    /// Takes note of a run that was planned afresh, and tells whether that looked keys up.
    pub(crate) fn note(&self, output: &Output) -> bool {
        let is_lookup = output.plan().as_ref().and_then(PointPlan::lookup_of).is_some();
        if let known @ Known::Nothing = &mut *self.0.lock()
            && is_lookup
        {
            *known = Known::Lookup;
        }
        is_lookup
    }

    /// The template for the session as it is, from `make` if it is time for a new one.
    pub(crate) async fn template(
        &self,
        engine: &Engine,
        make: impl Future<Output = Option<Template>>,
    ) -> Option<Arc<Template>> {
        let known = self.0.lock().clone();
        match known {
            Known::Nothing | Known::Unsuitable => None,
            Known::Planned(template) if template.suits(&engine.context.state_ref().read()) => {
                Some(template)
            }
            Known::Lookup | Known::Planned(_) => {
                let template = Box::pin(make).await.map(Arc::new);
                *self.0.lock() = template.clone().map_or(Known::Unsuitable, Known::Planned);
                template
            }
        }
    }

    /// Gives up a template that no longer holds.
    pub(crate) fn forget(&self) {
        *self.0.lock() = Known::Nothing;
    }
}
