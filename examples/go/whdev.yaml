version: 1
mutate: pods=/mutate
validate: pods=/validate
command: go run main.go
