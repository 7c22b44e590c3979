# frozen_string_literal: true

Gem::Specification.new do |gem|
  gem.name = "frit"
  gem.version = "0.1.0"
  gem.summary = "A machine-learning compiler and runtime"
  gem.authors = ["The frit authors"]
  gem.licenses = ["MIT", "Apache-2.0"]
  gem.platform = Gem::Platform::CURRENT
  gem.required_ruby_version = ">= 3.2"
  gem.files = Dir["{lib,sig}/**/*.*", "README.md", "LICENSE-*"]
  gem.add_dependency "fiddle", "~> 1.1"
end
