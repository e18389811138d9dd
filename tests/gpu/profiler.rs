//! The profiler command on the real GPU, with real faults.
//!
//! This program becomes the command when [`MISHAP_VARIABLE`] is set, so the tests need no other file.

use std::ffi::CStr;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use falchion::cudarc::driver::result;
use falchion::{DataType, Device, Dispatcher, Family, Kernel};
use falchion_profiler::engine::gpu::GpuInfo;
use falchion_profiler::engine::measure::{Glance, Method, Timing};
use falchion_profiler::engine::verify::{Verification, VerifyOptions};
use falchion_profiler::engine::{Error, Session};
use falchion_profiler::kind::{OperationKind, Provider};
use falchion_profiler::report::record::{Disposition, Record};
use falchion_profiler::worker::backend::{Backend, Bench, Cuda};
use falchion_profiler::worker::protocol::{Entrant, Setup};
use tempfile::TempDir;

use crate::harness::{Result, Rig, Test};

/// `WHAT=KERNEL,...`: a kernel's launch is preceded by a `fault` or a `hang`, never returns (`stall`),
/// or has its last element spoilt (`Nan`, `Error`, `Unwritten`).
const MISHAP_VARIABLE: &str = "FALCHION_TEST_MISHAPS";
/// No run here comes near this, unless it is stuck.
const PATIENCE: Duration = Duration::from_secs(90);

const MISHAPS_PTX: &CStr = c".version 7.0
.target sm_80
.address_size 64
.visible .entry fault() {
    .reg .b64 address;
    mov.b64 address, 16;
    st.volatile.global.b64 [address], address;
    ret;
}
.visible .entry hang() {
again:
    nanosleep.u32 100000;
    bra again;
}
";

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("profiler::a_spoilt_element_fails_the_run", spoilt_element),
        Test::new("profiler::f16_runs_beside_cublaslt", beside_the_vendor),
        Test::new("profiler::a_fault_or_hang_costs_one_row", fault_and_hang),
        Test::new("profiler::a_suite_runs_and_tunes", suite_and_tune),
        Test::new("profiler::tuning_makes_kernels_that_a_suite_follows", tune_and_follow),
        Test::new("profiler::suites_and_tuning_outlast_a_fault", suite_and_tune_with_a_fault),
        Test::new("profiler::rows_outlast_ctrl_c", interrupt_and_resume),
    ]
}

/// Runs the profiler command, if this process was started as one.
pub fn become_command() -> Option<ExitCode> {
    let mishaps = env::var(MISHAP_VARIABLE).ok()?;
    Some(falchion_profiler::main(&Saboteur { real: Cuda::default(), mishaps }))
}

struct Saboteur {
    real: Cuda,
    mishaps: String,
}

impl Backend for Saboteur {
    fn devices(&self) -> Result<Vec<GpuInfo>> {
        self.real.devices()
    }

    fn limits(&self, ordinal: usize) -> Result<Device> {
        self.real.limits(ordinal)
    }

    fn on_gpu(&self, setup: &Setup, kind: OperationKind, case: &serde_json::Value) -> Result<Box<dyn Bench + '_>> {
        let (real, session) = (self.real.on_gpu(setup, kind, case)?, self.real.session(setup)?);
        Ok(Box::new(Sabotaged { real, session, mishaps: &self.mishaps }))
    }
}

struct Sabotaged<'a> {
    real: Box<dyn Bench + 'a>,
    session: &'a Session,
    mishaps: &'a str,
}

impl Sabotaged<'_> {
    fn mishap(&self, entrant: &Entrant) -> Option<&str> {
        let mut mishaps = self.mishaps.split(',').filter_map(|mishap| mishap.split_once('='));
        mishaps.find(|&(_, kernel)| entrant.kernel_name() == Some(kernel)).map(|(what, _)| what)
    }

    #[expect(unsafe_code, reason = "launches kernels that misbehave")]
    fn enqueue(&self, entry: &CStr) -> Result<()> {
        let stream = self.session.gpu().stream();
        let launched = stream.context().bind_to_thread().and_then(|()| {
            // SAFETY: the text is PTX that ends in a zero, and its kernels take no parameters. They
            // harm only this process's context, which is what is being tested.
            unsafe {
                let module = result::module::load_data(MISHAPS_PTX.as_ptr().cast())?;
                let function = result::module::get_function(module, entry.into())?;
                result::launch_kernel(function, (1, 1, 1), (1, 1, 1), 0, stream.cu_stream(), &mut [])
            }
        });
        // Not an error of the driver's kind, so that it cannot pass for the fault.
        launched.map_err(|error| Error::Invalid(format!("the test could not launch {entry:?}: {error:?}")))
    }
}

impl Bench for Sabotaged<'_> {
    fn change_dispatcher(&self, change: &dyn Fn(&mut Dispatcher) -> Result<()>) -> Result<()> {
        self.real.change_dispatcher(change)
    }

    fn launch(&self, entrant: &Entrant, options: Option<&VerifyOptions>) -> Result<Option<Verification>> {
        let mut options = options.cloned();
        match self.mishap(entrant) {
            Some("fault") => self.enqueue(c"fault")?,
            Some("hang") => {
                self.session.gpu().set_patience(Duration::from_millis(500));
                self.enqueue(c"hang")?;
                self.session.gpu().finish()?;
            }
            Some("stall") => loop {
                thread::park();
            },
            Some(damage) => {
                options.iter_mut().for_each(|options| options.spoil = serde_json::from_value(damage.into()).ok())
            }
            None => {}
        }
        self.real.launch(entrant, options.as_ref())
    }

    fn time(&self, entrants: &[Entrant], method: &Method) -> Result<Vec<Timing>> {
        self.real.time(entrants, method)
    }

    fn survey(&self, entrants: &[Entrant], keep: usize) -> Result<Vec<Glance>> {
        if entrants.iter().any(|entrant| self.mishap(entrant) == Some("fault")) {
            self.enqueue(c"fault")?;
            self.session.gpu().finish()?;
        }
        self.real.survey(entrants, keep)
    }

    fn name(&self, entrant: &Entrant) -> Result<String> {
        self.real.name(entrant)
    }

    fn save(&self, prefix: &Path) -> Result<()> {
        self.real.save(prefix)
    }
}

/// A folder to run the command in.
struct Desk<'a> {
    rig: &'a Rig,
    folder: TempDir,
}

impl<'a> Desk<'a> {
    fn new(rig: &'a Rig) -> Self {
        Self { rig, folder: TempDir::new().expect("there is a temporary folder") }
    }

    fn start(&self, mishaps: &str, flags: &str) -> Child {
        self.rig.doing(format_args!("falchion-profiler {flags}, with `{mishaps}`"));
        let errors = File::create(self.folder.path().join("errors.txt")).expect("the folder is writable");
        let mut command = Command::new(env::current_exe().expect("this program is a file"));
        command
            .args(flags.split(' '))
            .arg("--output=out")
            .env(MISHAP_VARIABLE, mishaps)
            .current_dir(self.folder.path());
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(errors).spawn().expect("this program starts")
    }

    /// Waits for the command to end or for `enough` to hold, and keeps the harness's watchdog at bay.
    fn wait(&self, child: &mut Child, enough: impl Fn() -> bool) -> Option<i32> {
        let start = Instant::now();
        loop {
            match child.try_wait().expect("it is this process's child") {
                Some(status) => return status.code(),
                None if enough() => return None,
                None if start.elapsed() > PATIENCE => child.kill().expect("it is this process's child"),
                None => thread::sleep(Duration::from_millis(20)),
            }
            self.rig.doing("waiting for falchion-profiler");
        }
    }

    fn run(&self, mishaps: &str, flags: &str, expected_code: i32) -> Vec<Record> {
        let code = self.wait(&mut self.start(mishaps, flags), || false);
        let errors = fs::read_to_string(self.folder.path().join("errors.txt")).unwrap_or_default();
        self.rig.ensure(code == Some(expected_code), format_args!("the exit status is {code:?}: {errors}"));
        self.rows()
    }

    fn rows(&self) -> Vec<Record> {
        falchion_profiler::report::read(&self.folder.path().join("out.gemm.csv"))
            .map(|(_, rows)| rows)
            .unwrap_or_default()
    }

    fn expect(&self, rows: &[Record], dispositions: &[Disposition]) {
        let found: Vec<_> = rows.iter().map(|row| format!("{} {} {}", row.name, row.disposition, row.note)).collect();
        let as_expected = rows.iter().map(|row| &row.disposition).eq(dispositions);
        self.rig.ensure(as_expected, format_args!("expected {dispositions:?}, found {found:?}"));
    }
}

/// Kernels that are quick at any size here, in manifest order.
fn quick_kernels(rig: &Rig, count: usize) -> Vec<&'static str> {
    let is_quick =
        |kernel: &&Kernel| kernel.instance().types.a.bytes() == 2 && kernel.instance().family != Family::Simt;
    falchion::kernels()
        .iter()
        .filter(|kernel| kernel.instance().kind == falchion::Kind::Gemm)
        .filter(is_quick)
        .filter(|kernel| rig.runs_here(kernel))
        .take(count)
        .map(Kernel::name)
        .collect()
}

fn spoilt_element(rig: &Rig) -> Result<()> {
    let (desk, names) = (Desk::new(rig), quick_kernels(rig, 4));
    let mishaps = format!("Nan={},Error={},Unwritten={}", names[0], names[1], names[2]);
    let flags = format!("--kernels={} --m=128 --n=128 --k=128 --batch_count=7 --providers=falchion", names.join(","));
    let rows = desk.run(&mishaps, &flags, 1);
    desk.expect(&rows, &[Disposition::Incorrect, Disposition::Incorrect, Disposition::Incorrect, Disposition::Passed]);
    for row in rows.iter().take(3) {
        rig.ensure(row.note.contains("[6; 127; 127]"), format_args!("the position is missing from `{}`", row.note));
    }
    Ok(())
}

fn beside_the_vendor(rig: &Rig) -> Result<()> {
    let desk = Desk::new(rig);
    let rows =
        desk.run("", "--operation=Gemm --A=f16:row --B=f16:column --C=f16:row --accum=f32 --m=512 --n=512 --k=512", 0);
    desk.expect(&rows, &vec![Disposition::Passed; rows.len().max(2)]);
    rig.ensure(rows.last().is_some_and(|row| row.provider == Provider::Cublas), "cuBLASLt has no row");
    for row in rows.iter().filter(|row| row.provider == Provider::Falchion) {
        let is_whole = row.speedup.is_some() && row.error.is_some() && row.verdicts.cublas == Disposition::Passed;
        rig.ensure(is_whole, format_args!("a figure is missing from {row:?}"));
    }
    Ok(())
}

fn fault_and_hang(rig: &Rig) -> Result<()> {
    let (desk, mut names) = (Desk::new(rig), quick_kernels(rig, 10));
    // cuBLASLt has no unsigned products.
    let unsigned =
        falchion::kernels().iter().find(|kernel| kernel.instance().types.a == DataType::U8 && rig.runs_here(kernel));
    names[4] = unsigned.map_or(names[4], Kernel::name);
    fs::write(
        desk.folder.path().join("ten.csv"),
        format!("kernel,m,n,k\n{},4096,4096,4096\n", names.join(",4096,4096,4096\n")),
    )
    .expect("the folder is writable");
    let mishaps = format!("fault={},hang={}", names[2], names[7]);
    let rows = desk.run(&mishaps, "--testlist-file=ten.csv --providers=falchion", 1);
    let mut expected = [Disposition::Passed; 10];
    (expected[2], expected[7]) = (Disposition::Failed, Disposition::Failed);
    desk.expect(&rows, &expected);
    for (index, cause) in [(2, "ILLEGAL_ADDRESS"), (7, "hung")] {
        let note = rows.get(index).map_or("", |row| &row.note);
        rig.ensure(note.contains(cause), format_args!("`{cause}` is missing from `{note}`"));
    }
    Ok(())
}

fn suite_and_tune(rig: &Rig) -> Result<()> {
    let desk = Desk::new(rig);
    let path = |name| desk.folder.path().join(name);
    fs::write(path("one.csv"), "m,n,k,A,B,D\n64,256,512,f16:row,f16:column,f16:row\n").expect("the folder is writable");
    desk.run("", "--suite=one.csv --json-output=out.json", 0);
    let rows = falchion_profiler::report::read(&path("out.json")).map(|(_, rows)| rows).unwrap_or_default();
    desk.expect(&rows, &[Disposition::Passed; 2]);
    let name = quick_kernels(rig, 1)[0];
    desk.run("", &format!("--mode=tune --kernels={name} --m=64,128 --n=256 --k=512"), 0);
    let tuning = falchion::Tuning::load(path("out.tuning"))?;
    rig.ensure(tuning.entries().iter().map(|entry| entry.kernel_name()).eq([name; 2]), "the winners are not recorded");
    rig.ensure(path("out.winners.yaml").exists(), "there is no spec of the winners");
    Ok(())
}

fn tune_and_follow(rig: &Rig) -> Result<()> {
    let desk = Desk::new(rig);
    let path = |name| desk.folder.path().join(name);
    let suite = "m,n,k,A,B,D\n384,5376,2880,bf16:row,bf16:column,bf16:row\n";
    fs::write(path("one.csv"), suite).expect("the folder is writable");
    desk.run("", "--mode=tune --suite=one.csv --new-kernels=4", 0);
    desk.run("", "--suite=one.csv --tuning-file=out.tuning --providers=falchion --json-output=out.json", 0);
    let rows = falchion_profiler::report::read(&path("out.json")).map(|(_, rows)| rows).unwrap_or_default();
    desk.expect(&rows, &[Disposition::Passed]);
    let tuning = falchion::Tuning::load(path("out.tuning"))?;
    let is_followed = tuning.entries().iter().map(|entry| entry.kernel_name()).eq(rows.iter().map(|row| &row.name));
    rig.ensure(is_followed, format_args!("the suite did not run the winner of\n{tuning}"));
    Ok(())
}

fn suite_and_tune_with_a_fault(rig: &Rig) -> Result<()> {
    let desk = Desk::new(rig);
    let path = |name| desk.folder.path().join(name);
    let results = |name| falchion_profiler::report::read(&path(name)).map(|(_, rows)| rows).unwrap_or_default();
    let rows = ["f16", "bf16", "f16"].map(|dtype| format!("64,256,512,{dtype}:row,{dtype}:column,{dtype}:row\n"));
    fs::write(path("three.csv"), format!("m,n,k,A,B,D\n{}", rows.concat())).expect("the folder is writable");
    let flags = "--suite=three.csv --providers=falchion --json-output=out.json";
    desk.run("", &format!("{flags} --mode=dry_run"), 0);
    let faulty = results("out.json").get(1).map(|row| row.name.clone()).unwrap_or_default();
    let mishap = format!("fault={faulty}");
    desk.run(&mishap, &format!("{flags} --exhaustive --plan-limit=8"), 1);
    desk.expect(&results("out.json"), &[Disposition::Passed, Disposition::Failed, Disposition::Passed]);

    desk.run(
        &mishap,
        "--mode=tune --A=bf16:row --B=bf16:column --D=bf16:row --m=64,128 --n=256 --k=512 --new-kernels=0",
        1,
    );
    let tuning = falchion::Tuning::load(path("out.tuning"))?;
    let winners: Vec<_> = tuning.entries().iter().map(|entry| entry.kernel_name()).collect();
    let is_spared = winners.len() == 2 && !winners.contains(&faulty.as_str());
    rig.ensure(is_spared, format_args!("the winners are {winners:?}, though only {faulty} faults"));
    Ok(())
}

fn interrupt_and_resume(rig: &Rig) -> Result<()> {
    let (desk, names) = (Desk::new(rig), quick_kernels(rig, 4));
    let flags = format!("--kernels={} --providers=falchion --verification-providers=device --resume", names.join(","));
    let mut child = desk.start(&format!("stall={}", names[2]), &flags);
    if desk.wait(&mut child, || desk.rows().len() == 2).is_none() {
        let sent = Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status();
        rig.ensure(sent.is_ok_and(|status| status.success()), "the signal was not sent");
        // A shell starts background jobs with SIGINT ignored, and their children inherit that.
        thread::sleep(Duration::from_millis(200));
        child.kill().and_then(|()| child.wait()).expect("it is this process's child");
    }
    let before = desk.rows();
    desk.expect(&before, &[Disposition::Passed; 2]);
    let after = desk.run("", &flags, 0);
    desk.expect(&after, &[Disposition::Passed; 4]);
    rig.ensure(after.starts_with(&before), "the finished rows were made again");
    Ok(())
}
