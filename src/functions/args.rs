//! What a kernel is given: its arguments by row, without copies of those that are constant.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{ScalarValue, internal_datafusion_err, plan_datafusion_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};

/// The arguments of one call, for one batch.
pub(crate) struct Args {
    name: &'static str,
    /// Each array with the mask that turns a row into its index: 0 for a constant.
    columns: Vec<(ArrayRef, usize)>,
    rows: usize,
    call: ScalarFunctionArgs,
}

impl Args {
    pub(crate) fn new(name: &'static str, call: ScalarFunctionArgs, rows: usize) -> Result<Self> {
        let columns = call.args.iter().map(|value| match value {
            ColumnarValue::Array(array) => Ok((Arc::clone(array), usize::MAX)),
            ColumnarValue::Scalar(value) => Ok((value.to_array()?, 0)),
        });
        Ok(Self { name, columns: columns.collect::<Result<_>>()?, rows, call })
    }

    /// The function's name, for a kernel that several functions share.
    pub(crate) fn name(&self) -> &'static str {
        self.name
    }

    /// How many arguments there are.
    pub(crate) fn count(&self) -> usize {
        self.columns.len()
    }

    pub(crate) fn rows(&self) -> usize {
        self.rows
    }

    pub(crate) fn returns(&self) -> &DataType {
        self.call.return_field.data_type()
    }

    pub(crate) fn config(&self) -> &ConfigOptions {
        &self.call.config_options
    }

    /// The argument's value, if it is the same in every row.
    pub(crate) fn constant(&self, index: usize) -> Option<&ScalarValue> {
        match self.call.args.get(index)? {
            ColumnarValue::Scalar(value) => Some(value),
            ColumnarValue::Array(_) => None,
        }
    }

    /// The text of an argument that has to be a literal, such as a unit or a type.
    pub(crate) fn literal(&self, index: usize) -> Result<&str> {
        self.constant(index).and_then(|value| value.try_as_str().flatten()).ok_or_else(|| {
            plan_datafusion_err!("argument {} of {} must be a literal", index + 1, self.name)
        })
    }

    pub(crate) fn data_type(&self, index: usize) -> Result<&DataType> {
        Ok(self.column(index)?.0.data_type())
    }

    /// The argument with a value for every row.
    pub(crate) fn array(&self, index: usize) -> Result<ArrayRef> {
        self.call.args.get(index).ok_or_else(|| self.mistyped(index))?.to_array(self.rows)
    }

    /// An argument of any string type, by row.
    pub(crate) fn text<'a>(
        &'a self,
        index: usize,
    ) -> Result<impl Fn(usize) -> Option<&'a str> + 'a> {
        let (array, mask) = self.column(index)?;
        let (small, large) = (array.as_string_opt::<i32>(), array.as_string_opt::<i64>());
        let (views, nulls) = (array.as_string_view_opt(), array.nulls());
        if small.is_none() && large.is_none() && views.is_none() {
            return Err(self.mistyped(index));
        }
        Ok(move |row: usize| match (row & mask, small, views) {
            (row, ..) if nulls.is_some_and(|nulls| nulls.is_null(row)) => None,
            (row, Some(small), _) => Some(small.value(row)),
            (row, _, Some(views)) => Some(views.value(row)),
            (row, ..) => large.map(|large| large.value(row)),
        })
    }

    /// An argument of type `Binary`, by row.
    pub(crate) fn bytes<'a>(
        &'a self,
        index: usize,
    ) -> Result<impl Fn(usize) -> Option<&'a [u8]> + 'a> {
        let (array, mask) = self.column(index)?;
        let array = array.as_binary_opt::<i32>().ok_or_else(|| self.mistyped(index))?;
        Ok(move |row: usize| array.is_valid(row & mask).then(|| array.value(row & mask)))
    }

    /// An argument of a primitive type, by row.
    pub(crate) fn number<T: ArrowPrimitiveType>(
        &self,
        index: usize,
    ) -> Result<impl Fn(usize) -> Option<T::Native> + '_> {
        let (array, mask) = self.column(index)?;
        let array = array.as_primitive_opt::<T>().ok_or_else(|| self.mistyped(index))?;
        Ok(move |row: usize| array.is_valid(row & mask).then(|| array.value(row & mask)))
    }

    /// An array of type `A` with `value` of each row.
    pub(crate) fn map<A, T>(&self, value: impl FnMut(usize) -> Option<T>) -> Result<ArrayRef>
    where
        A: Array + FromIterator<Option<T>> + 'static,
    {
        Ok(Arc::new((0..self.rows).map(value).collect::<A>()))
    }

    /// [`Self::map`], where a row may fail.
    pub(crate) fn try_map<A, T>(
        &self,
        value: impl FnMut(usize) -> Result<Option<T>>,
    ) -> Result<ArrayRef>
    where
        A: Array + FromIterator<Option<T>> + 'static,
    {
        // Arrow's builders want to know the length, which an iterator that may fail does not tell.
        let values = (0..self.rows).map(value).collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(values.into_iter().collect::<A>()))
    }

    /// What `function` gives for the same arguments.
    pub(crate) fn delegate(&self, function: &ScalarUDF) -> Result<ArrayRef> {
        function.inner().invoke_with_args(self.call.clone())?.into_array(self.rows)
    }

    fn column(&self, index: usize) -> Result<(&ArrayRef, usize)> {
        let (array, mask) = self.columns.get(index).ok_or_else(|| self.mistyped(index))?;
        Ok((array, *mask))
    }

    fn mistyped(&self, index: usize) -> DataFusionError {
        let name = self.name;
        internal_datafusion_err!("argument {} of {name} is missing or was not cast", index + 1)
    }
}

/// What the latest text was parsed into, so that a constant pattern is parsed once for a batch.
pub(crate) struct Latest<'a, T>(Option<(&'a str, T)>);

impl<'a, T> Latest<'a, T> {
    pub(crate) fn new() -> Self {
        Self(None)
    }

    pub(crate) fn get(
        &mut self,
        text: &'a str,
        parse: impl FnOnce(&'a str) -> Result<T>,
    ) -> Result<&T> {
        self.0.take_if(|(known, _)| !std::ptr::eq(*known, text) && *known != text);
        match &mut self.0 {
            Some((_, parsed)) => Ok(parsed),
            empty => Ok(&empty.insert((text, parse(text)?)).1),
        }
    }
}
