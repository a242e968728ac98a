# The go tool, with the programs that go run, go test and go install make, and those in bin.
version: 1
exec:
  allow:
    - go
    - gofmt
    - ./bin
    - /tmp # go run and go test
    - ~/.cache # go run again
    - ~/go # go install
