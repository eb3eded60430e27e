//! POSIX access lists, as the attribute `system.posix_acl_access` holds them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub const ATTRIBUTE: &str = "system.posix_acl_access";

const VERSION: [u8; 4] = 2u32.to_le_bytes();
const OWNER: u16 = 0x01;
const USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;
const MASK: u16 = 0x10;
const OTHERS: u16 = 0x20;
const NOBODY: u32 = u32::MAX;
const READ: u16 = 4;

/// Each entry's tag, id and permissions, in the order that the kernel demands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acl(Vec<(u16, u32, u16)>);

impl Acl {
    /// The ACL that is equivalent to a plain file mode. Setting it removes any other ACL from the file.
    pub fn of_mode(mode: u32) -> Acl {
        let entry = |(tag, shift): (u16, u32)| (tag, NOBODY, (mode >> shift & 7) as u16);
        Acl([(OWNER, 6), (OWNING_GROUP, 3), (OTHERS, 0)]
            .map(entry)
            .into())
    }

    pub fn decode(bytes: &[u8]) -> Option<Acl> {
        let (entries, []) = bytes.strip_prefix(&VERSION)?.as_chunks::<8>() else {
            return None;
        };
        let entry = |&[t0, t1, p0, p1, id @ ..]: &[u8; 8]| {
            (
                u16::from_le_bytes([t0, t1]),
                u32::from_le_bytes(id),
                u16::from_le_bytes([p0, p1]),
            )
        };
        Some(Acl(entries.iter().map(entry).collect()))
    }

    pub fn encode(&self) -> Vec<u8> {
        let entry = |(tag, id, bits): &(u16, u32, u16)| {
            [
                &tag.to_le_bytes()[..],
                &bits.to_le_bytes(),
                &id.to_le_bytes(),
            ]
            .concat()
        };
        VERSION
            .into_iter()
            .chain(self.0.iter().flat_map(entry))
            .collect()
    }

    pub fn with_readers(&self, users: &BTreeSet<u32>) -> Acl {
        let mut acl = self.clone();
        for &uid in users {
            // A new mask must still let through what the owning group had.
            let group = acl
                .0
                .iter()
                .find(|entry| entry.0 == OWNING_GROUP)
                .map_or(0, |entry| entry.2);
            acl.allow_reading(USER, uid, 0);
            acl.allow_reading(MASK, NOBODY, group);
        }
        acl.0.sort_unstable();
        acl
    }

    fn allow_reading(&mut self, tag: u16, id: u32, if_new: u16) {
        match self
            .0
            .iter_mut()
            .find(|entry| (entry.0, entry.1) == (tag, id))
        {
            Some(entry) => entry.2 |= READ,
            None => self.0.push((tag, id, if_new | READ)),
        }
    }
}
