//! A Debian machine in QEMU, under software emulation and with no network.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use gpuwarden_tests::lab::{Folder, Ran, wait_for};
use gpuwarden_tests::sim::{HOME, State};

/// It only ends a test that would otherwise hang.
const PATIENCE_SECONDS: u64 = 600;

/// QEMU keeps translated code by its address, so programs start much faster at fixed ones.
const KERNEL_OPTIONS: &str =
    "root=/dev/vda rw console=ttyS0 loglevel=4 nokaslr norandmaps mitigations=off no_timer_check";

pub struct Guest {
    /// Ends QEMU when its standard input closes, so also when this process dies.
    keeper: Child,
    orders: BufReader<UnixStream>,
    count: u32,
    folder: Folder,
}

impl Guest {
    /// Whatever the guest writes to its disk is gone when it ends.
    pub fn boot() -> Guest {
        let image = std::env::var_os("GPUWARDEN_GUEST").expect("`make test-vm` runs these tests");
        let folder = Folder::create();
        let own = folder.path.display();
        fs::create_dir(folder.path.join("share")).unwrap();
        let options = format!(
            "-accel tcg,thread=multi -cpu Nehalem -smp 2 -m 3072 -nodefaults -nic none -display none \
             -kernel kernel -initrd initramfs -drive file=disk,format=raw,if=virtio,snapshot=on \
             -serial file:{own}/console -virtfs local,path={own}/share,mount_tag=share,security_model=none \
             -device virtio-rng-pci -device virtio-serial -device virtserialport,chardev=orders,name=orders \
             -chardev socket,id=orders,path={own}/orders,server=on"
        );
        let keeper = Command::new("bash")
            .args([
                "-c",
                r#"qemu-system-x86_64 "$@" & read -r; kill $!; wait"#,
                "qemu",
            ])
            .args(options.split_whitespace())
            .args(["-append", KERNEL_OPTIONS])
            .current_dir(image)
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let mut port = None;
        wait_for("QEMU to start", || {
            port = UnixStream::connect(folder.path.join("orders")).ok();
            port.is_some()
        });
        let port = port.unwrap();
        port.set_read_timeout(Some(Duration::from_secs(PATIENCE_SECONDS + 60)))
            .unwrap();
        let mut guest = Guest {
            keeper,
            orders: BufReader::new(port),
            count: 0,
            folder,
        };
        assert_eq!(guest.answer(), "booted");
        guest
    }

    /// The folder that the guest sees as /mnt.
    pub fn share(&self) -> PathBuf {
        self.folder.path.join("share")
    }

    fn order(&mut self, script: &str) -> PathBuf {
        self.count += 1;
        let name = format!("order-{}", self.count);
        fs::write(self.share().join(&name), script).unwrap();
        writeln!(self.orders.get_mut(), "{name}").unwrap();
        self.share().join(name + ".out")
    }

    fn answer(&mut self) -> String {
        let mut line = String::new();
        if let Ok(0) | Err(_) = self.orders.read_line(&mut line) {
            let console = fs::read(self.folder.path.join("console")).unwrap_or_default();
            panic!(
                "the guest is silent:\n{}",
                String::from_utf8_lossy(&console)
            );
        }
        line.trim().to_owned()
    }

    /// Runs a script as root.
    pub fn sh(&mut self, script: &str) -> Ran {
        let output = self.order(script);
        let code = self.answer().parse().expect("the guest has not rebooted");
        let out = String::from_utf8_lossy(&fs::read(output).unwrap()).into_owned();
        Ran { code, out }
    }

    /// Runs a script as root that must succeed, and returns its output.
    #[track_caller]
    pub fn ok(&mut self, script: &str) -> String {
        let ran = self.sh(&format!("set -e\n{script}"));
        assert_eq!(ran.code, 0, "{script}\n{}", ran.out);
        ran.out.trim().to_owned()
    }

    #[track_caller]
    pub fn wait_until(&mut self, condition: &str) {
        self.ok(&format!(
            "until {condition}; do ((SECONDS < {PATIENCE_SECONDS})); sleep 0.5; done"
        ));
    }

    pub fn write(&mut self, path: &str, text: &str) {
        let folder = Path::new(path).parent().unwrap().display();
        self.ok(&format!(
            "mkdir -p {folder}; cat > {path}.new <<'END'\n{text}\nEND\nmv {path}.new {path}"
        ));
    }

    /// Changes the simulated hardware. No simulated tool may be running meanwhile.
    pub fn sim(&mut self, change: impl FnOnce(&mut State)) {
        let path = format!("{HOME}/{}", State::FILE);
        let mut state = serde_json::from_str(&self.ok(&format!("cat {path}"))).unwrap();
        change(&mut state);
        self.write(&path, &serde_json::to_string(&state).unwrap());
    }

    /// Runs a script that leads to a reboot, and waits for that.
    pub fn await_reboot_after(&mut self, script: &str) {
        self.order(script);
        while self.answer() != "booted" {}
    }

    /// No process gets to finish, and only the disk keeps its contents.
    pub fn reset(&mut self) {
        self.order("sync; echo b > /proc/sysrq-trigger");
        assert_eq!(self.answer(), "booted");
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        drop(self.keeper.stdin.take());
        _ = self.keeper.wait();
    }
}
