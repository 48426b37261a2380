module fiveplots

go 1.19

require vmfork.io/sandbox v0.0.0

replace vmfork.io/sandbox => ../../tools/sdk/go
