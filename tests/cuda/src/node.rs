//! The way into every call: the node's present state, and the fault that is planted there.

use std::cell::RefCell;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpuwarden_tests::sim::{CudaEffect, CudaFault, HOME, State};

pub type Answer<T = ()> = Result<T, u32>;

pub fn require(holds: bool, code: u32) -> Answer {
    if holds { Ok(()) } else { Err(code) }
}

/// The file is only ever replaced, and keeping it open keeps its inode's number from being reused.
pub fn state() -> Arc<State> {
    static LAST: Mutex<Option<(File, Arc<State>)>> = Mutex::new(None);
    let path = Path::new(HOME).join(State::FILE);
    let inode = fs::metadata(&path).expect("this is a simulated node").ino();
    let mut last = LAST.lock().unwrap();
    last.take_if(|(file, _)| file.metadata().unwrap().ino() != inode);
    let read = || {
        let file = File::open(&path).unwrap();
        let text = std::io::read_to_string(&file).unwrap();
        (file, serde_json::from_str::<State>(&text).unwrap().into())
    };
    last.get_or_insert_with(read).1.clone()
}

/// What this process has had to do with a fault.
struct Encounter {
    fault: CudaFault,
    calls: u64,
    struck: bool,
}

thread_local! {
    static STALL: RefCell<Option<CudaFault>> = const { RefCell::new(None) };
}

fn is_same(a: &CudaFault, b: &CudaFault) -> bool {
    (&a.call, a.gpu, a.effect, a.after) == (&b.call, b.gpu, b.effect, b.after)
}

fn take_turn(fault: &CudaFault, call: &str) -> bool {
    State::update(Path::new(HOME), |state| {
        let mut faults = state.cuda_faults.iter_mut();
        let Some(stored) = faults.find(|f| is_same(f, fault) && f.processes > 0) else {
            return false;
        };
        stored.processes -= 1;
        state.calls.push(format!("struck {call}"));
        true
    })
}

fn strikes(fault: &CudaFault, call: &str) -> bool {
    static ENCOUNTERS: Mutex<Vec<Encounter>> = Mutex::new(Vec::new());
    let mut all = ENCOUNTERS.lock().unwrap();
    let known = all.iter().position(|met| is_same(&met.fault, fault));
    let at = known.unwrap_or_else(|| {
        all.push(Encounter {
            fault: fault.clone(),
            calls: 0,
            struck: false,
        });
        all.len() - 1
    });
    let met = &mut all[at];
    met.calls += 1;
    met.struck =
        met.struck || (met.calls > fault.after && fault.processes > 0 && take_turn(fault, call));
    met.struck
}

pub fn wait_for_removal(fault: &CudaFault) {
    while state().cuda_faults.iter().any(|f| is_same(f, fault)) {
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// The fault that the next work queued by this thread must wait out.
pub fn take_stall() -> Option<CudaFault> {
    STALL.take()
}

pub fn enter_on(call: &str, gpu: Option<usize>) -> Answer<Arc<State>> {
    let state = state();
    let applies = |f: &&CudaFault| call.starts_with(&f.call) && (f.gpu.is_none() || f.gpu == gpu);
    for fault in state.cuda_faults.iter().filter(applies) {
        match fault.effect {
            _ if !strikes(fault, call) => {}
            CudaEffect::Return(code) => return Err(code),
            CudaEffect::Hang => wait_for_removal(fault),
            CudaEffect::Stall => STALL.set(Some(fault.clone())),
            CudaEffect::Crash => std::process::abort(),
        }
    }
    Ok(state)
}
