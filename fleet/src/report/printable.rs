//! Anybody may have edited a saved result, so its text is cut to single lines of limited length
//! before it is shown. Each output format does its own escaping.

use gpuwarden_policy::finding::Finding;
use gpuwarden_policy::text::one_line;

use crate::stragglers::{Heatmap, Lane, Stragglers};
use crate::sweep::{Member, Rail, Sweep, Trial};

pub trait Printable {
    fn make_printable(&mut self);
}

/// A name.
impl Printable for String {
    fn make_printable(&mut self) {
        *self = one_line(self, 100);
    }
}

impl<T: Printable> Printable for Option<T> {
    fn make_printable(&mut self) {
        self.iter_mut().for_each(T::make_printable);
    }
}

impl<T: Printable> Printable for Vec<T> {
    fn make_printable(&mut self) {
        self.iter_mut().for_each(T::make_printable);
    }
}

impl Printable for Finding {
    fn make_printable(&mut self) {
        self.check.make_printable();
        self.code.make_printable();
        self.node.make_printable();
        self.file.make_printable();
        for text in [&mut self.subject, &mut self.message, &mut self.advice] {
            *text = one_line(text, 600);
        }
    }
}

macro_rules! by_fields {
    ($($name:ty: $($field:ident),*;)*) => {$(
        impl Printable for $name {
            fn make_printable(&mut self) {
                $(self.$field.make_printable();)*
            }
        }
    )*};
}

by_fields! {
    Sweep: id, members, trials, findings;
    Member: name, machine, switch;
    Trial: nodes, machines, finding, rails;
    Rail: network;
    Stragglers: id, findings, heatmaps;
    Heatmap: lanes;
    Lane: node, network;
}
