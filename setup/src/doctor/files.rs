//! Files that must be there, and that root must be able to trust.

use gpuwarden_policy::finding::Finding;

use super::{File, fail};

impl File {
    pub(super) fn name(&self) -> String {
        self.path.display().to_string()
    }

    pub fn is_missing(&self) -> bool {
        self.found == Ok(None)
    }

    /// A finding if a user other than root can change the file. `None` if the file does not exist.
    pub(super) fn untrusted(&self) -> Option<Finding> {
        let opening = match &self.found {
            Ok(access) => access.as_ref()?.opening.as_ref()?,
            Err(unseen) => return Some(unseen.finding(&self.name())),
        };
        let message = format!("can be changed by non-root users: {}", opening.how);
        let fix = format!("Run `{}`.", opening.fix);
        Some(fail("file-writable", message, fix).about(self.name()))
    }

    /// A finding if users cannot read the file. It is for files that sbatch opens as the calling user.
    pub(super) fn closed(&self) -> Option<Finding> {
        let at = self.found.as_ref().ok()?.as_ref()?.closed_at.as_ref()?;
        let message = "cannot be read by users, whose sbatch and srun need it";
        let fix = format!("Run `chmod o+rX {}`.", at.display());
        Some(fail("file-unreadable", message, fix).about(self.name()))
    }

    /// What is wrong with a program that root is to run. `fix` is for one that is missing.
    pub(super) fn unrunnable(&self, fix: &str) -> Option<Finding> {
        let problem = match &self.found {
            Ok(None) => fail("program-missing", "does not exist", fix),
            Ok(Some(access)) if access.mode & 0o111 == 0 => {
                let fix = format!("Run `chmod +x {}`.", self.name());
                fail("program-missing", "is not executable", fix)
            }
            _ => return self.untrusted(),
        };
        Some(problem.about(self.name()))
    }
}
