module vmfork.io/sandbox

go 1.19
