//! `api.operations_file`: operations from a saved catalog or an OpenAPI document, in JSON or YAML.

use serde_json::Value;

use super::api::{MOST_OPERATIONS, catalog_with_defaults};
use super::error::{Field, FieldError};
use super::files::Attachments;
use super::format::{ApiTable, CatalogTable, OperationTable};
use super::openapi;
use super::values::Choice;
use crate::model::policy::{Catalog, Kind};

/// Adds the file's operations to `api`. What the scenario itself says of an operation wins.
pub fn add_operations(api: &mut ApiTable, files: &mut Attachments<'_>) -> Result<(), FieldError> {
    let Some(name) = api.operations_file.clone() else { return Ok(()) };
    let field = Field::top("api").at("operations_file");
    let text = files.text(&field, &name)?;
    merge(api, &text).map_err(|why| field.fault(format!("{name} {why}")))
}

fn merge(api: &mut ApiTable, text: &str) -> Result<(), String> {
    let document = parse(text)?;
    let listed: Vec<_> = if document.get("openapi").or(document.get("swagger")).is_some() {
        api.base_path = api.base_path.take().or_else(|| openapi::base_path(&document));
        openapi::operations(&document).take(MOST_OPERATIONS + 1).collect::<Result<_, _>>()?
    } else {
        catalog(&document, api.catalog.as_ref().unwrap_or(&CatalogTable::default()))?
    };
    if listed.is_empty() || listed.len() > MOST_OPERATIONS {
        return Err(format!("must list from 1 to {MOST_OPERATIONS} operations"));
    }
    let own = api.operations.len();
    for (name, listed) in listed {
        let takes_its_place = |other: &OperationTable| {
            let is_same_method =
                |method: &String| listed.method.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(method));
            other.path.is_some() && other.path == listed.path && other.method.as_ref().is_none_or(is_same_method)
        };
        let is_replaced = api.operations.values().take(own).any(takes_its_place);
        match api.operations.get_full_mut(&name) {
            Some((place, _, given))
                if place >= own
                    && (given.kind.map(|kind| kind.0), &given.path)
                        != (listed.kind.map(|kind| kind.0), &listed.path) =>
            {
                return Err(format!("has two different operations named `{name}`"));
            }
            Some((_, _, given)) => {
                given.kind = given.kind.or(listed.kind);
                given.method = given.method.take().or(listed.method);
                given.path = given.path.take().or(listed.path);
                given.answer = given.answer.take().or(listed.answer);
            }
            None if is_replaced => {}
            None => drop(api.operations.insert(name, listed)),
        }
    }
    Ok(())
}

fn parse(text: &str) -> Result<Value, String> {
    if text.trim_start().starts_with(['{', '[']) {
        return serde_json::from_str(text).map_err(|error| format!("is not valid JSON: {error}"));
    }
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| format!("is not valid YAML: {error}"))
}

fn catalog(document: &Value, shape: &CatalogTable) -> Result<Vec<(String, OperationTable)>, String> {
    let Catalog { list, name, kind, .. } = catalog_with_defaults(shape);
    let pointer = |dotted: &str| format!("/{}", dotted.replace('.', "/"));
    let entries = document.as_array().or_else(|| document.pointer(&pointer(&list))?.as_array());
    let entries = entries
        .ok_or(format!("is no OpenAPI document, and has no list at `{list}`; say where it is with api.catalog.list"))?;
    let operation = |(index, entry): (usize, &Value)| {
        let text = |dotted: &str| entry.pointer(&pointer(dotted)).and_then(Value::as_str);
        let name = text(&name).ok_or(format!("has no `{name}` in entry {}", index + 1))?;
        let kind =
            text(&kind).and_then(Kind::named).ok_or(format!("gives `{name}` no `{kind}` of read, write or delete"))?;
        let (method, path) = (text("method").map(str::to_owned), text("path").map(str::to_owned));
        Ok((name.to_owned(), OperationTable { kind: Some(Choice(kind)), method, path, ..OperationTable::default() }))
    };
    entries.iter().enumerate().map(operation).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PETS: &str = r##"
openapi: 3.1.0
servers: [{ url: "https://api.example.test/{version}/", variables: { version: { default: v1 } } }]
paths:
  /pets:
    parameters: []
    get:
      operationId: listPets
      responses:
        200:
          content:
            application/json:
              schema:
                properties:
                  data: { type: array, items: { $ref: "#/components/schemas/Pet" } }
                  next_cursor: { type: string }
                  has_more: { type: boolean, example: true }
    post:
      responses:
        "201": { content: { application/json: { example: { greeting: "{{name}}", country: NO } } } }
  /pets/search:
    post: { operationId: searchPets, x-kind: read }
  /pets/{id}:
    delete: { operationId: deletePet, responses: { 204: { description: Gone } } }
components:
  schemas:
    Pet: { allOf: [{ properties: { id: { type: integer } } }, { properties: { tag: { enum: [cat, dog] } } }] }
"##;

    fn described(own: &str, file: &str) -> Result<String, String> {
        let mut api: ApiTable = super::super::deserializer::read(&own.parse::<toml::Table>().unwrap().into()).unwrap();
        merge(&mut api, file)?;
        let line = |(name, one): (&String, &OperationTable)| {
            let answer =
                one.answer.as_ref().map(|answer| (answer.status.unwrap(), answer.body.clone().unwrap_or_default()));
            let (status, body) = answer.unwrap_or_default();
            let [method, path] = [&one.method, &one.path].map(|text| text.clone().unwrap_or_default());
            format!("{name}: {} {method} {path} {status} {body}\n", one.kind.unwrap().0)
        };
        Ok(api.operations.iter().map(line).chain(api.base_path.clone()).collect())
    }

    #[test]
    fn openapi_gives_routes_kinds_and_answers_that_end() {
        insta::assert_snapshot!(described("", PETS).unwrap());
        assert_eq!(described("", &parse(PETS).unwrap().to_string()), described("", PETS));
    }

    #[test]
    fn the_scenario_has_the_last_word() {
        let own = "[operations.deletePet]\nkind = 'write'\n[operations.find]\nkind = 'read'\npath = '/pets/search'";
        let merged = described(own, PETS).unwrap();
        assert!(
            merged.starts_with("deletePet: write DELETE /pets/{id} 204") && !merged.contains("searchPets"),
            "{merged}"
        );
    }

    #[test]
    fn a_catalog_is_a_list_wherever_the_scenario_says() {
        let right = Ok("a.list: read   0 \n".to_owned());
        assert_eq!(described("", r#"[{"name":"a.list","kind":"READ"}]"#), right);
        assert_eq!(described("", "operations:\n- {name: a.list, kind: read}"), right);
        assert_eq!(
            described(
                "catalog = { list = 'a.b', kind = 'meta.is' }",
                r#"{"a":{"b":[{"name":"a.list","meta":{"is":"read"}}]}}"#
            ),
            right
        );
    }

    #[test]
    fn a_bad_file_is_refused_with_its_cause() {
        for (file, cause) in [
            ("{", "not valid JSON"),
            ("a: [", "not valid YAML"),
            ("{}", "no list at `operations`"),
            ("[]", "from 1 to"),
            (r#"[{"name":"a","kind":"maybe"}]"#, "gives `a` no `kind`"),
            (r#"[{"name":"a","kind":"read"},{"name":"a","kind":"write"}]"#, "two different operations"),
        ] {
            assert!(described("", file).unwrap_err().contains(cause), "{file}");
        }
    }

    #[test]
    fn a_schema_that_holds_itself_still_ends() {
        let circular =
            PETS.replace("tag: { enum: [cat, dog] }", r##"a: &p { $ref: "#/components/schemas/Pet" }, b: *p, c: *p"##);
        assert!(described("", &circular).unwrap().len() < 20_000);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_mangled_file_gives_operations_or_a_message(at in 0..PETS.len(), cut in 0..40usize, junk in "[-:{}\\[\\]&*#\"' \n0-9a-z]{0,6}") {
            let mangled = format!("{}{junk}{}", &PETS[..at], &PETS[(at + cut).min(PETS.len())..]);
            let mut api = ApiTable::default();
            prop_assert!(merge(&mut api, &mangled).map_or_else(|why| !why.is_empty(), |()| !api.operations.is_empty()));
        }
    }
}
