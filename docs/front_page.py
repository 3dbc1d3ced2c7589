"""Makes the README the site's front page."""

from pathlib import Path

from mkdocs.structure.files import File


def on_files(files, config):
    readme = Path(config.config_file_path).with_name("README.md").read_text()
    files.append(File.generated(config, "index.md", content=readme.replace("](docs/", "](").replace('"docs/', '"')))
    return files
