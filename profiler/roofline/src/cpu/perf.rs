//! Opens and reads Linux's perf events.

use std::{fs, io};

use perf_event::Builder;

use super::{Event, Reading};

/// `perf_type_id` in `linux/perf_event.h`.
const TYPE_HARDWARE: u32 = 0;
const TYPE_SOFTWARE: u32 = 1;
const TYPE_RAW: u32 = 4;
/// The thread has exited.
const ESRCH: i32 = 3;
const EMFILE: i32 = 24;

/// One event in one thread and in those that it starts, in user mode.
pub struct Counter(perf_event::Counter);

impl Counter {
    /// A running counter for each thread of this process, or why there is none.
    pub fn on_every_thread(event: Event) -> Result<Vec<Self>, String> {
        let tasks = fs::read_dir("/proc/self/task").map_err(|error| format!("cannot list /proc/self/task: {error}"))?;
        let threads = tasks.flatten().filter_map(|task| task.file_name().to_str()?.parse().ok());
        let opened = threads.map(|thread| Self::open(event, thread));
        let living = opened.filter(|opened| !opened.as_ref().is_err_and(|error| error.raw_os_error() == Some(ESRCH)));
        living.collect::<Result<_, _>>().map_err(|error| format!("perf_event_open failed: {error}{}", cure(&error)))
    }

    fn open(event: Event, thread: i32) -> io::Result<Self> {
        let mut builder = Builder::new().observe_pid(thread);
        let attributes = builder.inherit(true).enabled(true).attrs_mut();
        (attributes.type_, attributes.config) = match event {
            Event::Hardware(config) => (TYPE_HARDWARE, config),
            Event::Software(config) => (TYPE_SOFTWARE, config),
            Event::Raw(config) => (TYPE_RAW, config),
        };
        builder.build().map(Self)
    }

    /// The totals since it was opened.
    pub fn read(&mut self) -> io::Result<Reading> {
        let totals = self.0.read_count_and_time()?;
        Ok(Reading { count: totals.count, enabled_ns: totals.time_enabled, running_ns: totals.time_running })
    }
}

fn cure(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::NotFound => "; the system offers no such counter, as is usual in a virtual machine",
        io::ErrorKind::PermissionDenied => {
            "; set kernel.perf_event_paranoid to 2 or less, or give a container CAP_PERFMON"
        }
        _ if error.raw_os_error() == Some(EMFILE) => "; each event takes a file for each thread, so raise `ulimit -n`",
        _ => "",
    }
}
