//! The arguments of a `CALL`, matched to the parameters of its procedure.

use datafusion::sql::sqlparser::tokenizer::Token;
use fluss_core::error::{Error, Result, did_you_mean};
use fluss_core::types::Tokens;

/// A value, with the name that stands before it, if any. NULL is `None`.
struct Argument(Option<String>, Option<String>);

pub(super) struct Arguments(Vec<Argument>);

impl Arguments {
    pub(super) fn parse(tokens: &mut Tokens) -> Result<Self> {
        tokens.expect(&Token::LParen)?;
        let mut arguments = Vec::new();
        if !tokens.take(&Token::RParen) {
            arguments.extend(tokens.separated(argument)?.into_iter().flatten());
            tokens.expect(&Token::RParen)?;
        }
        Ok(Self(arguments))
    }

    /// A value for each of `parameters`, or `None` where it is left out.
    pub(super) fn optional<const N: usize>(
        self,
        parameters: [&str; N],
    ) -> Result<[Option<String>; N]> {
        let (mut values, mut has_named) = ([const { None }; N], false);
        for (position, Argument(name, value)) in self.0.into_iter().enumerate() {
            let index = match &name {
                Some(name) => index_of(name, &parameters)?,
                None if has_named => {
                    return Err(Error::invalid("an argument after a named one needs a name too"));
                }
                None => position,
            };
            has_named |= name.is_some();
            let Some(slot) = values.get_mut(index) else {
                let all = parameters.join(", ");
                return Err(Error::invalid(format!("too many arguments: it takes {all}")));
            };
            if slot.replace(value).is_some() {
                return Err(Error::invalid(format!("{} is given twice", parameters[index])));
            }
        }
        Ok(values.map(Option::flatten))
    }

    pub(super) fn required<const N: usize>(self, parameters: [&str; N]) -> Result<[String; N]> {
        let values = self.optional(parameters)?;
        require(&parameters, &values)?;
        Ok(values.map(Option::unwrap_or_default))
    }

    /// The values of a parameter that takes any number of them. Its name may stand before the first.
    pub(super) fn many(self, parameter: &str) -> Result<Vec<String>> {
        let value = |Argument(name, value)| {
            name.map(|name| index_of(&name, &[parameter])).transpose()?;
            value.ok_or_else(|| Error::invalid(format!("{parameter} cannot hold NULL")))
        };
        self.0.into_iter().map(value).collect()
    }
}

/// Fails unless each of `parameters` has a value that is not blank.
pub(super) fn require(parameters: &[&str], values: &[Option<String>]) -> Result<()> {
    let is_blank = |value: &Option<String>| value.as_ref().is_none_or(|it| it.trim().is_empty());
    match parameters.iter().zip(values).find(|(_, value)| is_blank(value)) {
        Some((missing, _)) => {
            Err(Error::invalid(format!("{missing} is missing: it needs {}", parameters.join(", "))))
        }
        None => Ok(()),
    }
}

fn index_of(name: &str, parameters: &[&str]) -> Result<usize> {
    parameters.iter().position(|known| known.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let (all, hint) = (parameters.join(", "), did_you_mean(name, parameters.iter().copied()));
        Error::invalid(format!("it has no parameter {name}: it takes {all}.{hint}"))
    })
}

/// One argument, or one for each item of an array, which is how Spark passes several keys.
fn argument(tokens: &mut Tokens) -> Result<Vec<Argument>> {
    let mut name = None;
    if tokens.peek(1) == Some(&Token::RArrow) {
        name = Some(tokens.identifier()?);
        tokens.advance();
    }
    let value = |tokens: &mut Tokens| match tokens.words("NULL") {
        true => Ok(None),
        false => tokens.literal().map(Some),
    };
    let values = if tokens.words("ARRAY") { tokens.list(value)? } else { vec![value(tokens)?] };
    Ok(values.into_iter().map(|value| Argument(name.take(), value)).collect())
}
