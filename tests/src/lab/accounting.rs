//! Slurm's accounting: a slurmdbd for each cluster, and one MariaDB for all clusters of a process.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};

use super::{Folder, Machine, Ran, files, wait_for};

/// Its data is in memory and ends with the tests, so nothing is flushed. It has no network port.
const OPTIONS: &str = "--no-defaults --datadir=/run/data --user=root --skip-networking \
    --innodb-flush-log-at-trx-commit=0 --innodb-doublewrite=0 --innodb-log-file-size=16M \
    --innodb-file-per-table=0 --innodb-stats-persistent=0 --innodb-use-native-aio=0 \
    --max-connections=1000";

/// alice and bob are in the account research, and root's jobs go to the account ops.
const ASSOCIATIONS: &str = "add cluster lab
add account research,ops
add user alice,bob account=research
add user root account=ops defaultaccount=ops";

struct Server {
    machine: Machine,
    socket: String,
    _folder: Folder,
}

/// It runs on a machine of its own, so it ends with this process.
static SERVER: LazyLock<Server> = LazyLock::new(|| {
    let folder = Folder::create();
    files::write_bare(&folder.path);
    let machine = Machine::start(&folder.path, "db", None);
    let socket = format!("{}/mariadb", folder.path.display());
    machine.ok(&format!(
        "export TMPDIR=/run
         mariadb-install-db {OPTIONS} --skip-test-db --force
         mariadbd {OPTIONS} --socket={socket} --log-error=/run/mariadb.log &"
    ));
    let server = Server {
        machine,
        socket,
        _folder: folder,
    };
    wait_for("MariaDB", || server.execute("select 1").code == 0);
    server
});

impl Server {
    fn execute(&self, sql: &str) -> Ran {
        let options = format!("--no-defaults --skip-column-names --socket={}", self.socket);
        self.machine.sh(&format!("mariadb {options} -e '{sql}'"))
    }

    #[track_caller]
    fn ok(&self, sql: &str) -> String {
        let ran = self.execute(sql);
        assert_eq!(ran.code, 0, "{sql}\n{}", ran.out);
        ran.out
    }
}

/// The databases of clusters that have ended. Putting one's rows back takes a fraction of the time
/// that slurmdbd and sacctmgr need to make a new one.
static SPARE: Mutex<Vec<(String, Vec<String>)>> = Mutex::new(Vec::new());

/// One cluster's database. Its first rows are kept in a second one, whose name ends in `_start`.
pub(super) struct Database {
    name: String,
    tables: Vec<String>,
}

impl Database {
    /// Starts slurmdbd on the controller, with a database that has only the users' associations.
    pub(super) fn serve(controller: &Machine) -> Database {
        let spare = SPARE.lock().unwrap().pop();
        let Some((name, tables)) = spare else {
            return Database::create(controller);
        };
        let database = Database { name, tables };
        database.for_each_table("delete from @; insert into @ select * from START;");
        start_slurmdbd(controller, &database.name);
        database
    }

    fn create(controller: &Machine) -> Database {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("cluster{}", COUNT.fetch_add(1, Ordering::Relaxed));
        // slurmdbd could make it, but with MariaDB 11.8's library it then cannot use its connection.
        SERVER.ok(&format!(
            "create database {name}; create database {name}_start"
        ));
        start_slurmdbd(controller, &name);
        controller.ok(&format!(
            "while read -r order; do sacctmgr --immediate $order; done <<< '{ASSOCIATIONS}'"
        ));
        let listed = SERVER.ok(&format!(
            "show full tables from {name} where table_type != \"VIEW\""
        ));
        let tables = listed.lines().filter_map(|line| line.split('\t').next());
        let database = Database {
            tables: tables.map(str::to_owned).collect(),
            name,
        };
        database.for_each_table("create table START engine=MyISAM select * from @;");
        database
    }

    /// In `sql`, `@` stands for the table and `START` for the copy of its first rows.
    fn for_each_table(&self, sql: &str) {
        let of_table = |table: &String| {
            sql.replace('@', &format!("{}.{table}", self.name))
                .replace("START", &format!("{}_start.{table}", self.name))
        };
        SERVER.ok(&String::from_iter(self.tables.iter().map(of_table)));
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let parts = (self.name.clone(), self.tables.clone());
            SPARE.lock().unwrap().push(parts);
        }
    }
}

fn start_slurmdbd(controller: &Machine, database: &str) {
    let config = format!(
        "DbdHost=ctl\nSlurmUser=root\nPidFile=/run/slurmdbd.pid\nLogFile=/run/slurmdbd.log\n\
         StorageType=accounting_storage/mysql\nStorageHost=localhost\nStorageUser=root\n\
         StorageLoc={database}\n"
    );
    controller.write("/etc/slurm/slurmdbd.conf", config);
    controller.ok(&format!(
        "chmod 600 /etc/slurm/slurmdbd.conf
         mkdir /run/mysqld; ln -s {} /run/mysqld/mysqld.sock
         slurmdbd",
        SERVER.socket
    ));
    controller.wait_for_port(6819);
}
