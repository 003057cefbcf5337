// A page that ranks the records of one output, with search, sorting and pagination.

import { fetchJson } from "../api_client.js";
import { createElement } from "../dom.js";
import { formatInteger, formatTwoDecimals } from "../formatters.js";
import { buildUpdatedHref } from "../router.js";
import { renderInput, renderSelect } from "./controls.js";
import { renderEmptyState, renderHeading, renderIdentifier, renderMeter, renderTable } from "./display.js";
import { PAGE_SIZE, getPageOffset, renderPagination } from "./pagination.js";
import { renderFreshness, renderScopeSelect } from "./scope_views.js";

const MAX_SEARCH_LENGTH = 512;
const SKILL_RATING_COLUMN = { label: "Skill rating", formatValue: formatTwoDecimals };

/** Return a leaderboard column for the numeric record field `field`, by which the user can sort. */
export function createSortableColumn(field, label, formatValue = formatInteger) {
  return { field, label, formatValue };
}

function getSortParamChanges(field) {
  return { by: field, skill: null, page: null };
}

export class LeaderboardPage {
  pollIntervalMs = 5000;
  #description;
  #output;
  #idColumn;
  #columns;
  #sortableColumns;
  #hasSkillFilter;

  /**
   * `idColumn` has a `field` and a `label`. It may have `getHref(record)`, and needs `getRowKey(record)` if ids are
   * not unique. Each of `columns` comes from `createSortableColumn` or is a column for `renderTable`. The first
   * sortable column is the default order.
   */
  constructor({ title, description, domain, output, idColumn, columns, hasSkillFilter = false }) {
    this.title = title;
    this.domain = domain;
    this.#description = description;
    this.#output = output;
    this.#idColumn = idColumn;
    this.#columns = columns;
    this.#sortableColumns = columns.filter((column) => column.field);
    this.#hasSkillFilter = hasSkillFilter;
  }

  async fetchData(params) {
    const scopeQuery = { [this.domain.scopeParam]: params[this.domain.scopeParam] };
    const pageQuery = { ...scopeQuery, search: params.search, limit: PAGE_SIZE, offset: getPageOffset(params) };
    const skill = this.#getSelectedSkill(params);
    const [topPage, skillsResponse] = await Promise.all([
      skill
        ? fetchJson("skills/top", { ...pageQuery, skill })
        : fetchJson(`${this.#output}/top`, { ...pageQuery, by: this.#getSortColumn(params).field }),
      this.#hasSkillFilter ? fetchJson("skills", scopeQuery) : { skills: [] },
    ]);
    return { topPage, skills: skillsResponse.skills.map((entry) => entry.skill) };
  }

  renderContent({ topPage, skills }, params, scope) {
    const toolbar = this.#renderToolbar(skills, params);
    const results = topPage.records.length
      ? [this.#renderRecords(topPage, params), renderPagination(getPageOffset(params), topPage.total)]
      : this.#renderNoResults(topPage, params);
    return [
      renderHeading(this.title, this.#description, renderScopeSelect(scope, "page", "skill")),
      createElement("div.card", {}, toolbar, results),
      renderFreshness(topPage.freshness),
    ];
  }

  #getSortColumn(params) {
    return this.#sortableColumns.find((column) => column.field === params.by) ?? this.#sortableColumns[0];
  }

  /** Return the skill to rank by, or "" for none. */
  #getSelectedSkill(params) {
    return (this.#hasSkillFilter && params.skill) || "";
  }

  #renderToolbar(skills, params) {
    const selectedSkill = this.#getSelectedSkill(params);
    const searchAttributes = {
      type: "search",
      value: params.search ?? "",
      maxlength: MAX_SEARCH_LENGTH,
      placeholder: `${this.#idColumn.label} id`,
      dir: "auto",
    };
    const skillOptions = [{ value: "", label: "All skills" }, ...skills];
    const sortOptions = this.#sortableColumns.map(({ field, label }) => ({ value: field, label }));
    if (selectedSkill) sortOptions.unshift({ value: "", label: SKILL_RATING_COLUMN.label });
    const sortField = selectedSkill ? "" : this.#getSortColumn(params).field;
    return createElement(
      "div.controls.toolbar",
      {},
      renderInput("Search", searchAttributes, (search) => ({ search, page: null })),
      (selectedSkill || skills.length > 0) &&
        renderSelect("Skill", skillOptions, selectedSkill, (skill) => ({ skill, page: null })),
      this.#sortableColumns.length > 1 && renderSelect("Rank by", sortOptions, sortField, getSortParamChanges),
    );
  }

  #renderRecords({ records, ranks }, params) {
    const { field: idField, label: idLabel, getHref, getRowKey } = this.#idColumn;
    const skill = this.#getSelectedSkill(params);
    const sortColumn = skill ? SKILL_RATING_COLUMN : this.#getSortColumn(params);
    const getSortValue = (record) => (skill ? record.skills[skill] : record[sortColumn.field]);
    const maxMagnitude = Math.max(...records.map((record) => Math.abs(getSortValue(record))));
    const renderSortCell = (record) => {
      const value = getSortValue(record);
      return createElement("b.sort-value", {}, renderMeter(value / maxMagnitude), sortColumn.formatValue(value));
    };
    const convertToTableColumn = (column) => {
      const { field, label, formatValue } = column;
      if (!formatValue) return column;
      const isSorted = column === sortColumn;
      return {
        label,
        header: field && createElement("a", { href: buildUpdatedHref(getSortParamChanges(field)) }, label),
        renderCell: isSorted ? renderSortCell : (record) => formatValue(record[field]),
        isSorted,
      };
    };
    const valueColumns = skill ? [SKILL_RATING_COLUMN, ...this.#columns] : this.#columns;
    const tableColumns = [
      { label: "Rank", type: "rank", renderCell: (record) => formatInteger(ranks[records.indexOf(record)]) },
      { label: idLabel, type: "subject", renderCell: (record) => renderIdentifier(record[idField], getHref?.(record)) },
      ...valueColumns.map(convertToTableColumn),
    ];
    return renderTable(this.title, tableColumns, records, (record) => getRowKey?.(record) ?? record[idField]);
  }

  #renderNoResults({ total }, { search }) {
    const renderResetLink = (label, paramChanges) =>
      createElement("a.button", { href: buildUpdatedHref({ ...paramChanges, page: null }) }, label);
    if (total) {
      return renderEmptyState(
        "Nothing on this page",
        "The list ends before it.",
        renderResetLink("Go to the first page"),
      );
    }
    if (!search) {
      return renderEmptyState(`No ${this.title.toLowerCase()} to rank`, "None has a value to be ranked by yet.");
    }
    const hint = [
      "No id in this ranking holds “",
      createElement("bdi", {}, search),
      "”. Those with no value to be ranked by are not in it.",
    ];
    return renderEmptyState("No match", hint, renderResetLink("Clear the search", { search: null }));
  }
}
