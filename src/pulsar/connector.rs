//! Makes a Pulsar source from the options that SQL or a job file gives.

use std::sync::Arc;

use fluss_core::error::Result;
use fluss_core::source::{Connector, Declaration, Departure, JobInput, Opener, Source};
use futures::FutureExt;

use crate::cursor::PulsarStop;
use crate::job;
use crate::source::PulsarSource;
use crate::spec::{OPTIONS, Spec};
use crate::subscription::Roll;

/// The connector behind `pulsar_scan`, `STORED AS PULSAR` and the job plugin `Pulsar`.
#[derive(Debug)]
pub struct Pulsar;

impl Connector for Pulsar {
    fn name(&self) -> &'static str {
        "Pulsar"
    }

    fn options(&self) -> &'static [&'static str] {
        &OPTIONS
    }

    fn declare(&self, declaration: Declaration) -> Result<Opener> {
        let mut spec = Spec { columns: declaration.columns, ..Spec::default() };
        if declaration.unbounded {
            spec.stop = PulsarStop::Never;
        }
        for location in &declaration.locations {
            let is_service =
                location.starts_with("pulsar://") || location.starts_with("pulsar+ssl://");
            spec.set(if is_service { "service_url" } else { "topic" }, location)?;
        }
        for (option, value) in &declaration.options {
            spec.set(option, value)?;
        }
        opener(spec)
    }

    fn declare_in_job(&self, options: &[(String, String)], streaming: bool) -> Result<JobInput> {
        let open = opener(job::spec(options, streaming)?)?;
        Ok(JobInput { open, identifying: job::IDENTIFYING })
    }

    fn departures(&self, options: &[(String, String)]) -> Vec<Departure> {
        job::departures(options)
    }
}

fn opener(spec: Spec) -> Result<Opener> {
    spec.check()?;
    let roll = Arc::<Roll>::default();
    Ok(Arc::new(move || {
        let (spec, roll) = (spec.clone(), Arc::clone(&roll));
        async move { Ok(Arc::new(PulsarSource::load_in(spec, &roll).await?) as Arc<dyn Source>) }
            .boxed()
    }))
}
