# For oapi-codegen, which tools/sdk/generate runs.
package: sandbox
output: api.go
generate: {models: true}
compatibility: {always-prefix-enum-values: true}
output-options:
  skip-prune: true
  prefer-skip-optional-pointer: true
  name-normalizer: ToCamelCaseWithInitialisms
  exclude-schemas: [OutputLine]
