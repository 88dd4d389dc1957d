//! Puts names on the inputs in an expression, and on the counts of its loops.

use concord_analysis_interface::Identifiers;
use concord_analysis_interface::python::literal;

use super::{Precedence, Printer, Unwritable};
use crate::expr::{Expr, Op, Source, SourceKind, Sum, to_signed};
use crate::program::{Field, FieldRole, FieldStep, Sign, TypeKind};
use crate::summary::MAX_TURNS;
use crate::world::{InputVariable, ObjectId, ObjectOrigin};

/// Python with a `{}` for each of some indices.
#[derive(Clone, PartialEq)]
pub(super) struct Template {
    pub(super) code: String,
    pub(super) indices: Vec<Expr>,
}

impl Template {
    pub(super) fn plain(code: String) -> Self {
        Self { code, indices: Vec::new() }
    }

    fn followed_by(self, code: &str) -> Self {
        Self { code: self.code + code, ..self }
    }

    pub(super) fn of(self, value: Expr, signed: bool) -> Expr {
        Expr::plain(
            Op::Named { template: self.code, signed },
            value.width,
            &[&[value], &self.indices[..]].concat(),
        )
    }
}

impl Printer<'_, '_> {
    pub(super) fn name(&mut self, expr: Expr) -> Expr {
        if let Some(&named) = self.named.get(&expr) {
            return named;
        }
        let given = |expr| self.world.names.get(&expr).cloned();
        let named = match (given(expr), given(!expr).filter(|_| expr.width == 1)) {
            _ if expr.value().is_some() => expr,
            _ if let Some(named) = self.name_guard(expr) => named,
            (Some(name), _) => self.name_as(&name, expr),
            (_, Some(name)) => !self.name_as(&name, !expr),
            _ => self.name_parts(expr),
        };
        self.named.insert(expr, named);
        named
    }

    fn name_as(&mut self, name: &str, expr: Expr) -> Expr {
        if let Op::Variable { source, .. } = expr.op
            && source.kind == SourceKind::Public
            && !self.is_argument(source.id)
            && let InputVariable::Number { name: old, .. } = &self.world.variables[source.id]
        {
            if !self.definitions.renamed.contains(old) {
                let name = self.fresh_name(name);
                self.definitions.renamed.push(name.clone());
                self.world.variables[source.id] =
                    InputVariable::Number { name, sign: Sign::Unsigned };
            }
            return self.name_parts(expr);
        }
        let parts = self.name_parts(expr);
        let code = self.unsigned(parts).code;
        Template::plain(self.define(name, code, expr)).of(expr, false)
    }

    fn name_parts(&mut self, expr: Expr) -> Expr {
        match expr.op {
            Op::Variable { source, .. } => self.variable(expr, source),
            Op::Read(source) if source.kind == SourceKind::Public => self.read(expr, source.id),
            Op::Read(_) => self.give_up(Unwritable::NoInput, expr),
            Op::First | Op::Total => self.count(expr),
            Op::NamedCost(ref name) => {
                let sizes = Vec::from_iter(expr.args.iter().map(|&size| self.name(size)));
                let code = self.named_cost(name) + if sizes.is_empty() { "" } else { "({})" };
                Template { code, indices: sizes }.of(expr, false)
            }
            // Without its wrap-around, a sum can combine with what is around it.
            Op::Extend { signed: false }
                if Sum::of(expr.args[0]).terms[0].0 != expr.args[0]
                    && self.fits(expr.args[0], false) =>
            {
                let Sum { terms, constant, width } = Sum::of(expr.args[0]);
                let wide = |value| to_signed(value, width) as u64;
                terms.into_iter().fold(expr.like(wide(constant)), |sum, (term, times)| {
                    sum + self.name(term.extend(expr.width, term.is_signed())).times(wide(times))
                })
            }
            _ => {
                let args: Vec<_> = expr.args.iter().map(|&arg| self.name(arg)).collect();
                expr.with_args(&args)
            }
        }
    }

    /// Records that `expr` cannot be written, for `failure` to report, and returns a placeholder.
    fn give_up(&mut self, why: Unwritable, expr: Expr) -> Expr {
        self.unwritable = Some(why);
        Template::plain("0".to_owned()).of(expr, false)
    }

    fn variable(&mut self, expr: Expr, source: Source) -> Expr {
        if let Some((_, name)) = self.indices.iter().rfind(|index| index.0 == expr) {
            return Template::plain(name.clone()).of(expr, false);
        }
        if source.kind != SourceKind::Public {
            return self.give_up(Unwritable::NoInput, expr);
        }
        match self.world.variables[source.id].clone() {
            InputVariable::Number { name, sign: Sign::Either } => {
                Template::plain(format!("({name} % 2**{})", expr.width)).of(expr, false)
            }
            InputVariable::Number { name, sign } => {
                Template::plain(name).of(expr, sign.is_signed())
            }
            InputVariable::IsNull(id) => {
                let holder = self.pointer_to(id);
                let option =
                    holder.as_ref().and_then(|(parent, field)| Some((*parent, field.niche()?)));
                match option {
                    Some((parent, steps)) => self.path_to(parent, steps),
                    None => self.path(id),
                }
                .followed_by(" is None")
                .of(expr, false)
            }
            InputVariable::Length(id) => {
                let path = self.path(id);
                self.length_of(path).of(expr, false)
            }
            InputVariable::Counter(counter) => {
                Template::plain(self.counter_name(expr, &counter)).of(expr, false)
            }
        }
    }

    fn length_of(&self, path: Template) -> Template {
        match self.world.is_len_hidden(self.call) {
            true => path.followed_by(".__len__()"),
            false => Template { code: format!("len({})", path.code), ..path },
        }
    }

    /// The object and the field that hold the pointer to an object.
    fn pointer_to(&self, id: ObjectId) -> Option<(ObjectId, Field)> {
        let ObjectOrigin::BehindPointer(parent, offset) = self.world.objects[id].origin else {
            return None;
        };
        Some((parent, self.field(parent, offset, 0)?))
    }

    fn count(&mut self, expr: Expr) -> Expr {
        let [index, limit, each] = expr.args[..] else {
            unreachable!("a count has three arguments")
        };
        let named_limit = self.name(limit);
        let turns = if limit.value() == Some(MAX_TURNS) {
            format!("2**{}", MAX_TURNS.ilog2())
        } else {
            self.unsigned(named_limit).code
        };
        let (name, each) = self.in_loop(index, limit, |printer| match expr.op {
            Op::First => printer.condition(each).to_string(),
            _ => {
                let each = printer.name(each);
                printer.unsigned(each).code
            }
        });
        let (helper, wanted) = if expr.op == Op::First {
            (&self.helpers.first, "turns")
        } else {
            (&self.helpers.total, "extra")
        };
        let line = self
            .world
            .program
            .place(index.source().map_or(0, |source| (source.id as u32).into()))
            .line;
        let code = format!("{helper}({turns}, lambda {name}: {each})");
        Template::plain(self.define(&format!("{wanted}_at_line_{line}"), code, expr))
            .of(expr, false)
    }

    /// The Python expression for an object.
    pub(super) fn path(&mut self, id: ObjectId) -> Template {
        match self.world.objects[id].origin.clone() {
            ObjectOrigin::Global(name)
            | ObjectOrigin::Pointee(name)
            | ObjectOrigin::Value(name) => Template::plain(name),
            _ if let Some((parent, field)) = self.pointer_to(id) => {
                self.path_to(parent, &field.steps)
            }
            _ => {
                self.unwritable = Some(Unwritable::OtherType(id));
                Template::plain("None".to_owned())
            }
        }
    }

    /// The key by which a distillate looks up an object's address.
    pub(crate) fn key(&mut self, id: ObjectId) -> String {
        let Template { code, indices } = match self.world.objects[id].origin {
            ObjectOrigin::Stack => Template::plain("stack".to_owned()),
            ObjectOrigin::Constant => Template::plain(format!("constants {id}")),
            _ => self.path(id),
        };
        let indices =
            indices.into_iter().map(|index| format!(", {}", self.index(index).at(Precedence::Or)));
        literal(&code) + &String::from_iter(indices)
    }

    fn field(&self, id: ObjectId, offset: Expr, bit: u32) -> Option<Field> {
        self.world.program.types.field(self.world.objects[id].ty, offset, bit, &|rest| {
            self.context.witness.value_of(rest)
        })
    }

    fn path_to(&mut self, id: ObjectId, steps: &[FieldStep]) -> Template {
        let (mut path, object) = (self.path(id), &self.world.objects[id]);
        let ty = self.world.program.types.get(object.ty);
        let is_record =
            matches!(ty.form, TypeKind::Record(_) | TypeKind::Array(..)) || ty.view.is_some();
        let terminated = object.extent.filter(|extent| extent.is_terminated);
        let is_single = match object.origin {
            ObjectOrigin::Global(_) => {
                self.world.program.types.bytes(object.ty) > 1
                    || object.size == Some(Expr::word(1))
                    || is_record
            }
            ObjectOrigin::Value(_) => true,
            _ => is_record && !object.is_array,
        };
        if let (Some(extent), [FieldStep::Index(index)]) = (terminated, steps)
            && !self.entails(index.below(extent.length))
        {
            path.code = format!("({} + bytes(1))", path.code);
        }
        for step in &steps[usize::from(is_single)..] {
            match step {
                FieldStep::Container => path.code += ".container",
                FieldStep::Unwrap(_) => {}
                FieldStep::Index(index) => {
                    path.code += "[{}]";
                    path.indices.push(self.name(*index));
                }
                // Rust's debug information calls a tuple's fields `__0`, `__1` and so on.
                FieldStep::Member(name)
                    if let Some(Ok(index)) = name.strip_prefix("__").map(str::parse::<u32>) =>
                {
                    path.code += &format!("[{index}]")
                }
                FieldStep::Member(name) => {
                    path.code += &format!(".{}", Identifiers::attribute(name))
                }
            }
        }
        path
    }

    fn read(&mut self, read: Expr, id: ObjectId) -> Expr {
        let from_packet =
            self.world.objects[id].is_packet.then(|| self.packet_fields(read, id)).flatten();
        from_packet
            .or_else(|| self.bytes(read, id))
            .or_else(|| self.fields(read, id))
            .unwrap_or_else(|| self.give_up(Unwritable::OtherType(id), read))
    }

    /// Names a read of several bytes from one byte array.
    fn bytes(&mut self, read: Expr, id: ObjectId) -> Option<Expr> {
        let (offset, count) = (read.args[0], read.width / 8);
        let (first, last) =
            (self.field(id, offset, 0)?, self.field(id, offset.plus((count - 1).into()), 0)?);
        let ((FieldStep::Index(start), array), (FieldStep::Index(_), same)) =
            (first.steps.split_last()?, last.steps.split_last()?)
        else {
            return None;
        };
        if count == 1
            || array != same
            || first.bits != 8
            || !matches!(first.form, Some(TypeKind::Integer(Sign::Unsigned | Sign::Character)))
        {
            return None;
        }
        let mut path = if array.is_empty() { self.path(id) } else { self.path_to(id, array) };
        path.indices.push(self.name(*start));
        Some(
            Template {
                code: format!("{}({}, {{}}, {count})", self.helpers.little, path.code),
                ..path
            }
            .of(read, false),
        )
    }

    fn number(&mut self, id: ObjectId, field: &Field, value: Expr, sign: Sign) -> Expr {
        let mut path = self.path_to(id, &field.steps);
        if matches!(field.role, FieldRole::Length) {
            return self.length_of(path).of(value, false);
        }
        if matches!(field.role, FieldRole::Tag) {
            return (!path.followed_by(" is None").of(value.is_zero(), false))
                .extend(value.width, false);
        }
        // Code can read the value of an `Option` before it looks at the tag, or use it as the tag.
        let unwrap = field.steps.iter().position(|step| matches!(step, FieldStep::Unwrap(_)));
        if let Some(end) = unwrap
            && let FieldStep::Unwrap(niche) = field.steps[end]
        {
            let option = self.path_to(id, &field.steps[..end]);
            path = match niche.unwrap_or(0) {
                0 if option == path => Template { code: format!("({} or 0)", path.code), ..path },
                none => Template {
                    code: format!("({none} if {} is None else {})", option.code, path.code),
                    indices: [option.indices, path.indices].concat(),
                },
            };
        } else if sign == Sign::Character && !path.code.ends_with(']') {
            path.code = format!("({} & 255)", path.code);
        }
        path.of(value, sign == Sign::Signed)
    }

    /// Names a read by concatenating the fields that it overlaps.
    fn fields(&mut self, read: Expr, id: ObjectId) -> Option<Expr> {
        let (offset, mut parts, mut done) = (read.args[0], Vec::new(), 0);
        while done < read.width {
            let field = self.field(id, offset.plus((done / 8).into()), done % 8)?;
            let width = (field.bits - field.bit).min(read.width - done);
            parts.push(match field.form {
                None => Expr::number(0, width),
                Some(TypeKind::Integer(sign)) => {
                    let start = i64::from(done) - i64::from(field.bit);
                    let low = start.rem_euclid(8) as u32;
                    let covered =
                        Some((low + field.bits).next_multiple_of(8)).filter(|&bits| bits <= 64)?;
                    let value = Expr::plain(
                        read.op.clone(),
                        covered,
                        &[offset.plus(start.div_euclid(8) as u64)],
                    )
                    .extract(low, field.bits);
                    self.number(id, &field, value, sign).extract(field.bit, width)
                }
                Some(_) => return None,
            });
            done += width;
        }
        parts.into_iter().reduce(|lower, upper| upper.concat(lower))
    }
}
